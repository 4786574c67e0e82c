// The browser's half of `on_enter` in parts.py. ipywidgets would report Enter to the kernel before
// it sends the text, so this script sends the text first.

function sendTextBeforeEnter() {
  const textBefore = new WeakMap(); // Of each box whose typing has not been sent yet.
  const listen = (type, listener) =>
    document.addEventListener(
      type,
      (event) => event.target.matches?.(".nabviz-enters input") && listener(event.target, event),
      { capture: true },
    );
  listen("beforeinput", (box) => textBefore.has(box) || textBefore.set(box, box.value));
  listen("focusout", (box) => textBefore.delete(box));
  listen("keypress", (box, event) => {
    if (event.key !== "Enter") return;
    const isChanged = (textBefore.get(box) ?? box.value) !== box.value;
    textBefore.delete(box);
    box.dispatchEvent(new Event("change", { bubbles: true }));
    if (isChanged && box.closest(".nabviz-only-unchanged")) event.stopPropagation();
  });
}

// Each widget runs its own copy of this file.
if (!window.nabvizEnter) sendTextBeforeEnter();
window.nabvizEnter = true;
