"""`nabviz lab`."""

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
        Path | None, typer.Option(help="Where to copy the notebooks; ./nabviz-notebooks if unset.")
    ] = None,
) -> None:
    """Open JupyterLab on the first notebook. Other options are passed on to JupyterLab."""
    require_lab("The notebooks need", "jupyterlab", "anywidget", "bokeh")
    first = notebooks_in(folder)[0].resolve()
    # Served from here where possible, so that the user's own files show in the file browser.
    root = Path.cwd() if first.is_relative_to(Path.cwd()) else first.parent
    # With -P, a script of the user's such as signal.py cannot stand in for Python's own module.
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={root}"]
    # As the default page, so that the address printed for a remote user opens the notebook too.
    command.append(f"--LabApp.default_url=/lab/tree/{quote(first.relative_to(root).as_posix())}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    # Kernels are started as `python`, which must be this one.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    _move_unwritable_folders()
    os.execv(sys.executable, command + context.args)


def _move_unwritable_folders() -> None:
    """JupyterLab must write its own files, which it normally keeps in the home folder."""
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
    """A checkout's own notebooks, or copies in `folder` that replace nothing."""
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
