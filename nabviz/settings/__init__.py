"""What the user chose, and the files that hold it."""

from nabviz.settings.channels import for_channel, with_own, with_shared
from nabviz.settings.fields import (
    CHOICES,
    LENGTHS,
    MEASURED,
    Settings,
    as_attributes,
    as_python,
    load_kernel,
)
from nabviz.settings.files import MAX_FILE_BYTES
from nabviz.settings.samples import in_samples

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
