// The browser's half of BokehView: embeds the layout once, then applies each frame to it.
// plots/adjust.js is put before this file.

/** Returns BokehJS in the kernel's version. The page fetches it from the kernel only once. */
function bokehFor(model) {
  const version = model.get("version");
  const loaded = () => [window.Bokeh, window.Bokeh?.[version]].find((b) => b?.version === version);
  if (loaded()) return Promise.resolve(loaded());
  const waiting = (window.nabvizBokeh ??= { asked: 0, views: [] });
  return new Promise((resolve) => {
    waiting.views.push(resolve);
    model.on("msg:custom", (message, buffers) => {
      if (message.kind !== "bokeh") return;
      if (!loaded()) {
        const script = document.createElement("script");
        script.textContent = new TextDecoder().decode(buffers[0]);
        document.head.append(script);
        releaseRemovedPlots(loaded());
      }
      for (const wake of waiting.views.splice(0)) wake(loaded());
    });
    // One request serves every view, but the widget or kernel that was asked may have gone away.
    // So the newest view asks too, if no answer has come.
    const ask = () => {
      waiting.asked = Date.now();
      if (!loaded()) model.send({ kind: "bokeh" });
    };
    clearTimeout(waiting.again);
    if (Date.now() - waiting.asked > 2000) ask();
    else waiting.again = setTimeout(ask, 2000);
  });
}

/** A Bokeh plot listens to `visualViewport` and never stops, which would keep it in memory. */
function releaseRemovedPlots(Bokeh) {
  const { prototype } = Bokeh.require("models/plots/plot_canvas").PlotView;
  const connect = prototype.connect_signals;
  prototype.connect_signals = function () {
    const listen = visualViewport.addEventListener.bind(visualViewport);
    visualViewport.addEventListener = (type, listener) => {
      listen(type, listener);
      this.removed.connect(() => visualViewport.removeEventListener(type, listener));
    };
    try {
      connect.call(this);
    } finally {
      delete visualViewport.addEventListener;
    }
  };
}

function decoded(value, Bokeh) {
  const bytes = (view) => view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
  if (value instanceof DataView) return new Float64Array(bytes(value));
  if (Array.isArray(value)) return value.map((item) => decoded(item, Bokeh));
  if (value?.constructor !== Object) return value;
  if (value.image_shape) {
    const { Float32NDArray } = Bokeh.require("core/util/ndarray");
    return new Float32NDArray(bytes(value.pixels), value.image_shape);
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decoded(item, Bokeh)]));
}

/** Gives the plots the page's colours. A model tagged "ink" gets the page's text colour. */
function matchTheme(doc, views) {
  const style = getComputedStyle(document.body);
  const ink = style.getPropertyValue("--jp-ui-font-color1").trim() || "#444";
  const paper = style.getPropertyValue("--jp-layout-color0").trim() || "white";
  for (const part of doc.all_models) {
    const paint = (colour, ...names) =>
      names.forEach((name) => name in part.properties && part.setv({ [name]: colour }));
    paint(ink, "axis_label_text_color", "major_label_text_color", "label_text_color", "title_text_color");
    if (part.type === "Title" || part.tags.includes("ink")) paint(ink, "text_color", "line_color");
    if (["Figure", "Plot", "ColorBar", "Legend"].includes(part.type)) {
      paint(paper, "border_fill_color", "background_fill_color");
    }
  }
  // Bokeh paints over the old picture, which would leave a thin line of the old background.
  for (const view of views.all_views()) {
    view.canvas_view?.primary.clear();
    if (view.canvas_view) view.request_repaint();
  }
}

/** JupyterLab keeps a cell out of the page until it is scrolled to. `removal` ends the wait. */
function inPage(el, removal) {
  return new Promise((resolve) => {
    if (el.isConnected || removal.aborted) return resolve();
    const end = () => {
      sizes.disconnect();
      resolve();
    };
    const sizes = new ResizeObserver(() => el.isConnected && end());
    sizes.observe(el);
    removal.addEventListener("abort", end);
  });
}

/** Embeds the plots and returns their clean-up function, unless the view is removed first. */
async function embed(model, el, removal) {
  const Bokeh = await bokehFor(model);
  await inPage(el, removal);
  if (removal.aborted) return;
  // `embed_item` is not used, because it fails if the cell leaves the page while it is working.
  const doc = Bokeh.require("document").Document.from_json(model.get("document").doc);
  const views = await Bokeh.embed.add_document_standalone(doc, el);
  adjustPlots(views);

  // Only the newest frame is drawn, and only its models that have changed.
  const stamps = new Map();
  const held = new Set(); // The names of the sources that the user is dragging.
  let drawing = null;
  const draw = () => {
    drawing = null;
    for (const [name, { stamp, values }] of Object.entries(model.get("frame"))) {
      if (held.has(name)) continue;
      if (stamps.get(name) !== stamp) doc.get_model_by_name(name).setv(decoded(values, Bokeh));
      stamps.set(name, stamp);
    }
  };
  const schedule = () => (drawing ??= requestAnimationFrame(draw));
  model.on("change:frame", schedule);
  draw();

  const tell = (kind, name, ...pair) => model.send({ kind, name, pair });
  const corners = ({ x0, x1, y0, y1 }) => [x0, x1, y0, y1];
  const removers = [];
  const listen = {
    tap: (plot, say) => plot.on_event("tap", ({ x, y }) => say(x, y)),
    selectiongeometry: (plot, say) =>
      plot.on_event("selectiongeometry", ({ geometry, final }) => final && say(geometry.x0, geometry.x1)),
    box: (plot, say) =>
      plot.on_event("selectiongeometry", ({ geometry, final }) => final && say(...corners(geometry))),
    ranges: (plot, say) => {
      let waiting = null;
      plot.on_event("rangesupdate", (ranges) => {
        clearTimeout(waiting);
        waiting = setTimeout(() => say(...corners(ranges)), 80);
      });
      removers.push(() => clearTimeout(waiting));
    },
    drag: (plot, say) => removers.push(dragMarks(views.find_one(plot), model, held, say)),
  };
  for (const [kind, names] of Object.entries(model.get("events"))) {
    for (const name of names) {
      listen[kind](doc.get_model_by_name(name), (...values) => tell(kind, name, ...values));
    }
  }

  let reporting = null;
  if (model.get("watched")) {
    const range = doc.get_model_by_name(model.get("watched"));
    const report = () => {
      clearTimeout(reporting);
      reporting = setTimeout(() => tell("zoom", range.name, range.start, range.end), 80);
    };
    range.change.connect(report);
    report();
  }

  const theme = new MutationObserver(() => matchTheme(doc, views));
  theme.observe(document.body, { attributes: true, attributeFilter: ["data-jp-theme-name"] });
  matchTheme(doc, views);

  return () => {
    model.off("change:frame", schedule);
    cancelAnimationFrame(drawing);
    clearTimeout(reporting);
    theme.disconnect();
    for (const remove of removers) remove();
    for (const view of [...views]) view.remove();
    doc.clear();
    const index = Bokeh.documents.indexOf(doc);
    if (index >= 0) Bokeh.documents.splice(index, 1);
  };
}

export default {
  render({ model, el }) {
    // This is not awaited, so the rest of the tuner can appear while BokehJS loads.
    const host = el.appendChild(document.createElement("div"));
    host.className = "nabviz-plot";
    const removal = new AbortController();
    const embedding = embed(model, host, removal.signal);
    embedding.catch((error) => (host.textContent = `The plot could not be drawn: ${error}`));
    return () => {
      removal.abort();
      return embedding.then((dispose) => dispose?.());
    };
  },
};
