// Lets the user drag the gates and levels of a plot that plots/shape.py made.

/**
 * The mark follows the pointer in the browser. `say(id, part, to, isFinal)` tells the kernel, but
 * only after it has answered the message before, so that a slow kernel builds up no queue.
 * Returns a function that stops listening to `model`.
 */
function dragMarks(view, model, held, say) {
  const REACH = 6; // pixels
  const prefix = view.model.name.replace(/_plot$/, "");
  const [gates, levels] = ["gates", "levels"].map((name) =>
    view.model.document.get_model_by_name(`${prefix}_${name}`),
  );
  const pixelOf = (event) => {
    const box = view.canvas_view.el.getBoundingClientRect();
    return [event.clientX - box.x, event.clientY - box.y];
  };

  function handleAt([sx, sy]) {
    const { x_scale, y_scale, bbox } = view.frame;
    if (!bbox.contains(sx, sy)) return null;
    const near = [];
    Array.from(gates.data.id).forEach((id, row) => {
      const [left, right] = ["left", "right"].map((end) => x_scale.compute(gates.data[end][row]));
      const [top, bottom] = ["top", "bottom"].map((end) => y_scale.compute(gates.data[end][row]));
      // Gates often share an end. On a gate's own bar, that gate wins.
      const isOnBar = top - 1 <= sy && sy <= bottom + 1;
      const add = (part, distance) =>
        distance <= REACH && near.push({ source: gates, id, row, part, rank: distance - 99 * isOnBar });
      add("opens", Math.abs(sx - left) + 0.1 * (sx > left));
      add("closes", Math.abs(sx - right));
      if (isOnBar && left < sx && sx < right) add("both", REACH);
    });
    Array.from(levels.data.id).forEach((id, row) => {
      const rank = Math.abs(sy - y_scale.compute(levels.data.y[row]));
      if (id >= 0 && rank <= REACH) near.push({ source: levels, id, row, part: "height", rank });
    });
    return near.sort((a, b) => a.rank - b.rank)[0];
  }

  let [waiting, askedAt] = [null, 0];
  const send = () => {
    // An answer is lost if the connection drops, so the wait has an end.
    if (!waiting || Date.now() - askedAt < 2000) return;
    say(...waiting);
    [waiting, askedAt] = [null, Date.now()];
  };
  const answered = ({ kind }) => {
    if (kind !== "dragged") return;
    askedAt = 0;
    send();
  };
  model.on("msg:custom", answered);

  let drag = null;
  function move(event) {
    const { x_scale, y_scale, bbox } = view.frame;
    const [sx, sy] = pixelOf(event);
    const { source, row, part, from, before } = drag;
    const put = (column, value) => (source.data[column][row] = value);
    const shift = x_scale.invert(Math.min(Math.max(sx, bbox.left), bbox.right)) - from;
    if (part === "height") {
      drag.to = put("y", y_scale.invert(Math.min(Math.max(sy, bbox.top), bbox.bottom)));
    } else if (part === "closes") {
      drag.to = put("right", Math.max(before.right + shift, before.left));
    } else if (part === "opens") {
      drag.to = put("left", Math.min(before.left + shift, before.right));
    } else {
      put("right", before.right + shift);
      drag.to = put("left", before.left + shift);
    }
    source.setv({ data: { ...source.data } }, { check_eq: false });
    waiting = [drag.id, part, drag.to, false];
    send();
  }

  // These listeners come before Bokeh's, so that its zoom tool does not see a mark's drag.
  const listen = (type, listener) => view.el.addEventListener(type, listener, { capture: true });
  const CURSORS = { opens: "ew-resize", closes: "ew-resize", both: "grab", height: "ns-resize" };
  listen("pointerdown", (event) => {
    const handle = event.button === 0 && handleAt(pixelOf(event));
    if (!handle) return;
    event.stopPropagation();
    event.preventDefault();
    const before = { left: gates.data.left[handle.row], right: gates.data.right[handle.row] };
    drag = { ...handle, before, from: view.frame.x_scale.invert(pixelOf(event)[0]) };
    held.add(drag.source.name);
    view.el.style.cursor = CURSORS[drag.part];
    view.el.setPointerCapture(event.pointerId);
  });
  listen("pointermove", (event) => {
    const handle = drag ?? (!event.buttons && handleAt(pixelOf(event)));
    if (!handle) return;
    event.stopPropagation();
    view.canvas_view.events_el.style.cursor = CURSORS[handle.part];
    if (drag) move(event);
  });
  listen("lostpointercapture", () => {
    if (!drag) return;
    held.delete(drag.source.name);
    view.el.style.cursor = "";
    if (drag.to !== undefined) say(drag.id, drag.part, drag.to, true);
    [drag, waiting] = [null, null];
  });
  return () => model.off("msg:custom", answered);
}
