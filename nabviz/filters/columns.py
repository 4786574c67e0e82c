"""The columns that the filters measure, in the order in which a result lists them.

To add a column, declare it here with a `source`, and set that field of the record in `sums/cpu.py`
and in `sums/fused.cu` (for a pulse, in `sums/pulses.py` and `sums/pulses.cuh`). The records on both
devices, the Dataset, the NetCDF file and the CSV file all follow from the declaration.
"""

from nabviz.columns import SAMPLE_UNIT, Column
from nabviz.filters.flags import ALL_FLAGS, PULSE_FLAGS, FlagBits, flags_by_name

_TIME = "time from the record's start"

WAVEFORM_COLUMNS = (
    Column("energy", "waveform", "f4", SAMPLE_UNIT, "energy read by the pick-off", source="energy"),
    Column("t0", "waveform", "f8", "samples", _TIME, source="t0"),
    Column(
        "baseline", "waveform", "f4", SAMPLE_UNIT, "mean of the baseline window", source="baseline"
    ),
    Column(
        "noise", "waveform", "f4", SAMPLE_UNIT, "standard deviation of the baseline window",
        source="noise",
    ),
    Column("pulse_count", "waveform", "i4", "1", source="pulse_count"),
    Column("flags", "waveform", FlagBits, source="flags", flags=flags_by_name(ALL_FLAGS)),
)  # fmt: skip
#: The kernels do not write this column. It follows from the waveforms' pulse counts.
PULSE_OWNER = Column(
    "pulse_waveform", "pulse", "i8", description="the waveform that holds the pulse"
)
PULSE_COLUMNS = (
    PULSE_OWNER,
    Column("pulse_time", "pulse", "f8", "samples", _TIME, source="time"),
    Column("pulse_energy", "pulse", "f4", SAMPLE_UNIT, source="energy"),
    Column("pulse_flags", "pulse", FlagBits, source="flags", flags=flags_by_name(PULSE_FLAGS)),
)

COLUMNS = {column.name: column for column in (*WAVEFORM_COLUMNS, *PULSE_COLUMNS)}
FLAG_COLUMNS = {name: column for name, column in COLUMNS.items() if column.flags}
