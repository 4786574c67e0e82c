"""`nabviz lab`, which opens the notebooks in JupyterLab."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from nabviz.caches import can_write_in, private_folder
from nabviz.errors import require_lab
from nabviz.saving import user_path, whole_file

_PACKAGE = Path(__file__).parents[1]


def lab(
    context: typer.Context,
    folder: Annotated[
        Path | None,
        typer.Option(help="Where to copy the notebooks. By default, ./nabviz-notebooks."),
    ] = None,
) -> None:
    """Open JupyterLab on the first notebook. Other options are passed on to JupyterLab."""
    require_lab("The notebooks need", "jupyterlab", "anywidget", "bokeh")
    first = notebooks_in(folder)[0].resolve()
    # Serve the current folder if possible, so that the file browser shows the user's own files.
    root = Path.cwd() if first.is_relative_to(Path.cwd()) else first.parent
    # With -P, a script of the user's such as signal.py cannot stand in for Python's own module.
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={root}"]
    # Make the notebook the default page, so that the address printed for a remote user opens it.
    command.append(f"--LabApp.default_url=/lab/tree/{quote(first.relative_to(root).as_posix())}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    # Kernels are started as `python`, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    _move_unwritable_folders()
    os.execv(sys.executable, command + context.args)


def _move_unwritable_folders() -> None:
    """Give JupyterLab temporary folders for its own files, if the home folder is read-only."""
    from jupyter_core.paths import jupyter_config_dir, jupyter_data_dir

    for variable, usual, search_path in (
        ("JUPYTER_DATA_DIR", jupyter_data_dir(), "JUPYTER_PATH"),
        ("JUPYTER_CONFIG_DIR", jupyter_config_dir(), "JUPYTER_CONFIG_PATH"),
    ):
        if not can_write_in(Path(usual)) and (folder := private_folder(variable.lower())):
            os.environ[variable] = str(folder)
            # The user's kernels and configuration are still read from the usual folder.
            searched = filter(None, [os.environ.get(search_path), usual])
            os.environ[search_path] = os.pathsep.join(searched)


def notebooks_in(folder: Path | None) -> list[Path]:
    """Return a checkout's own notebooks, or copy them to `folder` without replacing any."""
    installed = (_PACKAGE / "notebooks").is_dir()
    originals = sorted(
        (_PACKAGE if installed else _PACKAGE.parent).glob("notebooks/[0-9][0-9]_*.ipynb")
    )
    if folder is None and not installed:
        return originals
    if folder is None:
        folder = Path() if Path(originals[0].name).exists() else Path("nabviz-notebooks")
    copies = [user_path(folder) / path.name for path in originals]
    for original, copy in zip(originals, copies, strict=True):
        if not copy.exists():
            with whole_file(copy, overwrite=False) as draft:
                shutil.copyfile(original, draft)
    return copies
