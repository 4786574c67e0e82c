// Changes to Bokeh's behaviour, for both the widgets and the report. They do not affect other plots
// on the page.

/** `views` are those of a document that has just been embedded. */
function adjustPlots(views) {
  for (const view of views.all_views()) {
    // After a short hold, Bokeh would report a "press" and then ignore the click or drag.
    if (view.ui_event_bus) view.ui_event_bus.ui_gestures._start_timeout = () => {};
    if (view.glyph?.model.tags.includes("label")) {
      keepLegible(view.glyph, view.plot_view);
      view.request_paint();
    }
  }
}

/**
 * Keeps a glyph's labels inside the plot and apart. Only the browser knows the labels' sizes.
 * A label with no room goes to the other side of its point, or else is left out until a zoom makes
 * room. Earlier rows of the data are placed first.
 */
function keepLegible(glyph, plot) {
  const paint = glyph._paint.bind(glyph);
  glyph._paint = (pen, indices) => {
    const frame = plot.frame.bbox;
    const [sx, sy] = [glyph.sx.slice(), glyph.sy.slice()];
    const taken = [];
    const isFree = (box) => taken.every((other) => !overlap(box, other));
    const placed = [...indices].filter((i) => {
      if (!glyph.text.get(i) || !frame.grow_by(1).contains(sx[i], sy[i])) return false;
      const usual = boxOf(glyph, i);
      const sides = [usual, { ...usual, x: 2 * sx[i] - usual.x - usual.width }];
      const whole = sides.filter(({ x, width }) => x >= frame.left && x + width <= frame.right);
      const box = (whole.length ? whole : sides).map((side) => movedInto(frame, side)).find(isFree);
      if (!box) return false;
      taken.push(box);
      sx[i] += box.x - usual.x;
      sy[i] += box.y - usual.y;
      return true;
    });
    paint(pen, placed, { sx, sy });
  };
}

/** Where Bokeh would paint label `i`, in pixels. */
function boxOf(glyph, i) {
  const [width, height, anchor] = [glyph.swidth[i], glyph.sheight[i], glyph.anchor_.get(i)];
  const turn = new DOMMatrix()
    .translate(glyph.sx[i] + glyph.x_offset.get(i), glyph.sy[i] + glyph.y_offset.get(i))
    .rotate((glyph.angle.get(i) * 180) / Math.PI)
    .translate(-anchor.x * width, -anchor.y * height);
  const corners = [[0, 0], [width, 0], [width, height], [0, height]];
  const points = corners.map(([x, y]) => turn.transformPoint({ x, y }));
  return new DOMQuad(...points).getBounds().toJSON();
}

function movedInto(frame, { x, y, width, height }) {
  return {
    x: Math.max(frame.left, Math.min(x, frame.right - width)),
    y: Math.max(frame.top, Math.min(y, frame.bottom - height)),
    width,
    height,
  };
}

function overlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}
