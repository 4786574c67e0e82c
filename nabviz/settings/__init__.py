"""The settings that the user chooses, and the files that hold them."""

from nabviz.settings.fields import (
    CHOICES,
    CORRECTIONS,
    DECLARED,
    GAIN_FIELDS,
    LENGTHS,
    MEASURED,
    TIMES,
    Settings,
    as_attributes,
    as_python,
    for_channel,
    load_kernel,
    with_measurements,
    with_measurements_from,
    with_own,
    with_shared,
    without_measurements,
)
from nabviz.settings.files import MAX_FILE_BYTES
from nabviz.settings.kinds import OFF
from nabviz.settings.samples import in_samples

__all__ = [
    "CHOICES",
    "CORRECTIONS",
    "DECLARED",
    "GAIN_FIELDS",
    "LENGTHS",
    "MAX_FILE_BYTES",
    "MEASURED",
    "OFF",
    "TIMES",
    "Settings",
    "as_attributes",
    "as_python",
    "for_channel",
    "in_samples",
    "load_kernel",
    "with_measurements",
    "with_measurements_from",
    "with_own",
    "with_shared",
    "without_measurements",
]
