// Plays the bodies' tracks on plain canvases. Python sends the film once, and the browser plays it.

const REACH = 2.4; // From the middle of a pane to its edge, in the simulation's lengths.
const SPEED = 1.5; // The simulated time that passes in one second of the film.
const RINGS = ["#D55E00", "#E69F00", "#009E73", "#2B8CCE"]; // By starting radius, inner first.

function add(parent, tag, properties = {}, style = "") {
  const made = parent.appendChild(Object.assign(document.createElement(tag), properties));
  made.style.cssText = style;
  return made;
}

const percent = (share) => `${share > 0 ? "+" : ""}${+(100 * share).toPrecision(2)}%`;

/** One integrator's bodies, `at` pictures into the film: between two, on the straight line. */
function paint(canvas, film, pane, at) {
  const side = Math.round(canvas.clientWidth * devicePixelRatio);
  if (canvas.width !== side) canvas.width = canvas.height = side;
  const pen = canvas.getContext("2d");
  const { places, pictures, bodies } = film;
  const before = Math.min(Math.floor(at), pictures - 2);
  const pixel = (body, axis) => {
    const i = 2 * ((pane * pictures + before) * bodies + body) + axis;
    const place = places[i] + (at - before) * (places[i + 2 * bodies] - places[i]);
    return (side / 2) * (1 + (axis ? -place : place) / REACH);
  };
  pen.clearRect(0, 0, side, side);
  pen.strokeStyle = "#88888866";
  for (const radius of film.rims) {
    pen.beginPath();
    pen.arc(side / 2, side / 2, (side * radius) / (2 * REACH), 0, 2 * Math.PI);
    pen.stroke();
  }
  for (let body = 0; body < bodies; body++) {
    const size = (body ? 2.5 : 6) * devicePixelRatio;
    pen.fillStyle = body ? RINGS[Math.floor((RINGS.length * body) / bodies)] : "#888888";
    pen.fillRect(pixel(body, 0) - size / 2, pixel(body, 1) - size / 2, size, size);
  }
}

function render({ model, el }) {
  const screen = add(el, "div", {}, "display: flex; gap: 6px; justify-content: center");
  const panes = model.get("names").map((name) => {
    const pane = add(screen, "div", {}, "flex: 0 1 260px; min-width: 0; position: relative");
    const frame = "display: block; width: 100%; aspect-ratio: 1; outline: 1px solid #88888880";
    const canvas = add(pane, "canvas", {}, `${frame}; outline-offset: -1px`);
    return { name, canvas, title: add(pane, "div", {}, "position: absolute; top: 3px; left: 6px") };
  });
  const bar = add(el, "div", {}, "display: flex; gap: 8px; align-items: center; margin-top: 4px");
  const play = add(bar, "button", { className: "jupyter-button", textContent: "Play" }, "width: 70px");
  const scrub = add(bar, "input", { type: "range", step: "any", value: 0, ariaLabel: "Time" }, "flex: 1");
  const clock = add(bar, "span", {}, "width: 56px");

  let film = null;
  let request = null;
  let cursorMoved = 0;

  function draw() {
    if (!film) return;
    const time = scrub.valueAsNumber;
    const at = (time / film.duration) * (film.pictures - 1);
    panes.forEach(({ name, canvas, title }, k) => {
      paint(canvas, film, k, at);
      title.textContent = `${name}: energy ${percent(film.drift[k][Math.round(at)])}`;
    });
    clock.textContent = `t = ${time.toFixed(1)}`;
    // Bokeh repaints its whole plot to move a line, which costs more than the film does.
    if (request === null || performance.now() - cursorMoved > 200) {
      cursorMoved = performance.now();
      for (const doc of window.Bokeh?.documents ?? []) {
        doc.get_model_by_name(model.get("cursor"))?.setv({ location: time });
      }
    }
  }

  function pause() {
    cancelAnimationFrame(request);
    [request, play.textContent] = [null, "Play"];
    draw();
  }

  function start() {
    const from = scrub.valueAsNumber < film.duration ? scrub.valueAsNumber : 0;
    const began = performance.now();
    const tick = () => {
      scrub.value = from + (SPEED * (performance.now() - began)) / 1000;
      // A view can also leave the page without being removed, as when its notebook's tab is hidden.
      if (scrub.valueAsNumber >= film.duration || !screen.offsetWidth) return pause();
      request = requestAnimationFrame(tick);
      draw();
    };
    play.textContent = "Pause";
    tick();
  }

  function load() {
    const { places, ...rest } = model.get("film");
    if (!places) return;
    const bytes = places.buffer.slice(places.byteOffset, places.byteOffset + places.byteLength);
    film = { ...rest, places: new Float32Array(bytes) };
    scrub.max = film.duration;
    draw();
  }

  play.onclick = () => (request === null && film ? start() : pause());
  scrub.oninput = pause;
  const resized = new ResizeObserver(draw);
  resized.observe(screen);
  model.on("change:film", load);
  load();

  return () => {
    cancelAnimationFrame(request);
    resized.disconnect();
    model.off("change:film", load);
  };
}

export default { render };
