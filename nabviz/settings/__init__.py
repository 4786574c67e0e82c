"""What the user chose, and the files that hold it."""

from nabviz.settings.fields import (
    CHOICES,
    LENGTHS,
    MEASURED,
    Settings,
    as_attributes,
    as_python,
    for_channel,
    in_samples,
    load_kernel,
    with_own,
    with_shared,
)
from nabviz.settings.files import MAX_FILE_BYTES

__all__ = [
    "CHOICES",
    "LENGTHS",
    "MAX_FILE_BYTES",
    "MEASURED",
    "Settings",
    "as_attributes",
    "as_python",
    "for_channel",
    "in_samples",
    "load_kernel",
    "with_own",
    "with_shared",
]
