// Moves the rise slider by a key press. Resolves to the milliseconds until the shaped trace has
// been painted with new data.
() =>
  new Promise((resolve) => {
    const doc = Bokeh.documents.findLast((d) => d.get_model_by_name("shaped"));
    const source = doc.get_model_by_name("shaped");
    const view = Bokeh.index.find_one(doc.get_model_by_name("shaped_plot"));
    const [old, began] = [source.data.y, performance.now()];
    const painted = () => {
      if (source.data.y === old) return;
      view.repainted.disconnect(painted);
      resolve(performance.now() - began);
    };
    view.repainted.connect(painted);
    const handle = [...document.querySelectorAll(".nabviz-rise-slider .noUi-handle")].at(-1);
    handle.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  })
