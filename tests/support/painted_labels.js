// The frame of the plot of this name, and each of its labels with the box that its ink covers.
async (name) => {
  const plot = [...Bokeh.index.all_views()].findLast((view) => view.model.name === name);
  await plot.ready;
  const pen = document.createElement("canvas").getContext("2d");
  const painted = [];
  pen.fillText = (text, x, y) => {
    const size = pen.measureText(text);
    const [left, right] = [x - size.actualBoundingBoxLeft, x + size.actualBoundingBoxRight];
    const [top, bottom] = [y - size.actualBoundingBoxAscent, y + size.actualBoundingBoxDescent];
    const corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
    const points = corners.map(([x, y]) => pen.getTransform().transformPoint({ x, y }));
    if (text) painted.push([text, new DOMQuad(...points).getBounds().toJSON()]);
  };
  for (const view of plot.computed_renderer_views) {
    if (view.glyph?.model.type === "Text") view.paint(pen);
  }
  const { left, right, top, bottom } = plot.frame.bbox;
  return [{ left, right, top, bottom }, painted];
}
