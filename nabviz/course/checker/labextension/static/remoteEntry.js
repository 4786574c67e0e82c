// A JupyterLab extension that colours %%kernel cells as C++. pyproject.toml installs this folder
// where JupyterLab looks for extensions. It imports nothing, so it needs no build step.
(() => {
  const CPP = "text/x-c++src";
  const watched = new WeakSet();

  function watchCell(cell, notebook) {
    if (cell.type !== "code" || watched.has(cell)) return;
    watched.add(cell);
    const colour = () => {
      if (/^\s*%%kernel\b/.test(cell.sharedModel.getSource())) cell.mimeType = CPP;
      else if (cell.mimeType === CPP) cell.mimeType = notebook.codeMimetype;
    };
    cell.contentChanged.connect(colour);
    // The notebook gives every cell the kernel's language whenever a kernel starts.
    cell.mimeTypeChanged.connect(() => queueMicrotask(colour));
    colour();
  }

  function watchNotebook(notebook) {
    const cells = notebook?.model?.cells;
    if (!cells || !notebook.codeMimetype || watched.has(notebook)) return;
    watched.add(notebook);
    const watchCells = () => [...cells].forEach((cell) => watchCell(cell, notebook));
    cells.changed.connect(watchCells);
    watchCells();
  }

  const plugin = {
    id: "nabviz:kernel-cells",
    autoStart: true,
    activate(app) {
      const watchAll = () => {
        for (const panel of app.shell.widgets("main")) watchNotebook(panel.content);
      };
      app.shell.currentChanged?.connect(watchAll);
      app.restored.then(watchAll);
    },
  };

  // This is the form in which JupyterLab loads a prebuilt extension.
  (window._JUPYTERLAB ??= {}).nabviz = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
