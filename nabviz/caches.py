"""Where caches go when the installation and the home folder are read-only."""

import os
import stat
import tempfile
from pathlib import Path


def can_write_in(folder: Path) -> bool:
    """Whether a file can be made in `folder`. The folder is created if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def private_folder(name: str) -> Path | None:
    """A folder among the temporary files that only this user can reach, or None if there is none.

    A cache holds code that will be run, so a folder that another user could fill is never used.
    """
    try:
        root = Path(tempfile.gettempdir(), f"nabviz-{os.getuid()}")
        root.mkdir(mode=0o700, exist_ok=True)
        status = root.lstat()
    except OSError:
        return None
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    is_private = is_ours and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return root / name if is_private and can_write_in(root / name) else None
