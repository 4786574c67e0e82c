// Draws each figure, and gives the spectrum coarser or finer bins as it is zoomed.

const FLOOR = 0.6;
const read = (script) => JSON.parse(script.textContent);

/** `fine` holds the counts in the narrowest bins. They are merged in twos, fours and so on. */
function rebinOnZoom(doc, fine) {
  const [range, height, axis, bins] = ["_x", "_y", "_y_axis", ""].map((part) =>
    doc.get_model_by_name(`spectrum${part}`),
  );
  const below = [0];
  for (const count of fine.counts) below.push(below.at(-1) + count);
  const inside = (k) => Math.min(Math.max(k, 0), fine.counts.length);
  const between = (first, last) => below[inside(last)] - below[inside(first)];

  const rebin = () => {
    const first = Math.floor((range.start - fine.low) / fine.width);
    const last = Math.ceil((range.end - fine.low) / fine.width);
    // Use fewer bins when there are few events. Otherwise a line would be lost in the noise.
    const wanted = Math.min(Math.max(15 * Math.sqrt(between(first, last)), 60), 900);
    const step = 2 ** Math.max(0, Math.ceil(Math.log2((last - first) / wanted)));
    const data = { left: [], right: [], counts: [] };
    for (let k = Math.floor(inside(first) / step) * step; k < inside(last); k += step) {
      if (!between(k, k + step)) continue;
      data.left.push(fine.low + k * fine.width);
      data.right.push(fine.low + (k + step) * fine.width);
      data.counts.push(between(k, k + step));
    }
    bins.data = data;
    height.setv({ start: FLOOR, end: 1.8 * Math.max(5, ...data.counts) });
    axis.axis_label = `Counts per ${Number((step * fine.width).toPrecision(4))} ${fine.unit}`;
  };
  range.change.connect(() => requestAnimationFrame(rebin));
  rebin();
}

async function draw(host) {
  const { empty, changes } = read(host.querySelector(".item"));
  const views = await Bokeh.embed.embed_item(empty, host);
  const doc = [...views][0].model.document;
  adjustPlots(views); // From plots/adjust.js, which is put before this file.
  const events = changes.map(([name, attr, value]) => {
    return { kind: "ModelChanged", model: doc.get_model_by_name(name).ref(), attr, new: value };
  });
  doc.apply_json_patch({ events });
  const fine = host.querySelector(".fine");
  if (fine) rebinOnZoom(doc, read(fine));
}

(async () => {
  for (const host of document.querySelectorAll(".figure")) {
    await draw(host).catch((error) => {
      host.textContent = `The figure could not be drawn: ${error}`;
      console.error(error);
    });
  }
  document.body.classList.add("drawn");
})();
