// The browser's half of the folder menu. It always shows its first entry.

export default {
  render({ model, el }) {
    el.classList.add("jupyter-widgets", "widget-inline-hbox", "widget-dropdown");
    const menu = el.appendChild(document.createElement("select"));
    menu.ariaLabel = "Open a file";
    const fill = () => menu.replaceChildren(...model.get("labels").map((l) => new Option(l, l)));
    model.on("change:labels", fill);
    fill();

    // Some browsers do not redraw an open menu, so ask for the list when the pointer arrives.
    for (const type of ["pointerenter", "pointerdown", "focus"]) {
      menu.addEventListener(type, () => model.send({ kind: "look" }));
    }
    menu.addEventListener("change", () => {
      model.send({ kind: "pick", label: menu.value });
      menu.selectedIndex = 0;
    });
    return () => model.off("change:labels", fill);
  },
};
