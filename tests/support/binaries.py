"""Digitizers' files for tests, written from the documented layouts without any nabviz code."""

import struct
from datetime import datetime, timedelta

import numpy as np

TICKS = 10**12
NAB_FORMATS = ("wave", "nab0", "nab1", "nab2", "nab3", "ca45", "lanl")
#: The usual file name of each kind, and its `format=`.
FILES = {
    "wave": ("Run1_0RIO0.wave", "wave"),
    **{f"nab{version}": ("Run1_0.singl", "nab_binary") for version in range(4)},
    "ca45": ("Run_1_0.bin", "ca45"),
    "lanl": ("Run_1_0.bin", "lanl"),
    "compass1": ("DataR_run.bin", "compass"),
    "compass2": ("DataR_run.BIN", "compass"),
    "wavedump": ("wave0.dat", "wavedump"),
}


def channel_of(k):
    return (5 * k + 3) % 16


def ticks_of(k):
    return TICKS + 50_000 * k


def file_header(kind, present=0b1101):
    if kind.startswith("nab"):
        return struct.pack("<II", int(kind[3]), 13) + b"run parameter"
    if kind == "compass2":
        return struct.pack("<H", 0xCAE0 | present)
    return struct.pack("<d", 1.5e9) if kind == "ca45" else b""


def header(kind, k, row, present=0b1101, board=0):
    """Return the record header of event `k`, whose samples are `row`."""
    bc, time, count = channel_of(k), ticks_of(k), len(row)
    if kind.startswith("compass"):
        optional = struct.pack("<H", 100 + k), struct.pack("<d", k / 4), struct.pack("<H", 7)
        stored = struct.pack("<HHQ", board, bc, 4000 * time)
        stored += b"".join(field for bit, field in enumerate(optional) if present >> bit & 1)
        stored += struct.pack("<I", 0x4000)
        return stored + (b"\1" * (kind == "compass2") + struct.pack("<I", count)) * (present >> 3)
    layout, *values = {
        "wave": ("<HBBQQBBHI", count + 13, 1, bc, time, time + 9, 0, 2, 0, k),
        "nab0": ("<BIiiQQi", 1, k, bc // 8, bc % 8, time, time + 9, count),
        "nab1": ("<BIBQQHi", 1, k, bc, time, time + 9, 5, count),
        "nab3": ("<BIBBBQQi", 1, k, 0, 2, bc, time, time + 9, count),
        "lanl": ("<BIiiQi", 1, k, bc // 8, bc % 8, time, count),
        "wavedump": ("<6I", 24 + row.nbytes, 31, 0, bc, k, time % 2**31),
    }[{"nab2": "nab1", "ca45": "nab0"}.get(kind, kind)]
    return struct.pack(layout, *values)


def records(kind, rows, **options):
    """Return a list of the file's header and then each record, as bytes."""
    stored = [(row & 0x3FFF if kind in NAB_FORMATS else row).tobytes() for row in rows]
    return [
        file_header(kind, options.get("present", 0b1101)),
        *(header(kind, k, row, **options) + stored[k] for k, row in enumerate(rows)),
    ]


def write(folder, kind, rows, name=None, **options):
    path = folder / (name or FILES[kind][0])
    path.write_bytes(b"".join(records(kind, rows, **options)))
    return path


def drs4(cube, inputs=((1,),), widths=(0.2,), scalers=True):
    """Return the header and the events of a DRS4 file. `inputs` lists each board's channels.

    Event k has the number 7 + k, and comes 300k ms after 2024-02-29 23:59:59.
    """
    head = b"DRS2TIME" if scalers else b"TIME"
    for board, (channels, width) in enumerate(zip(inputs, widths, strict=True)):
        head += b"B#" + struct.pack("<H", 2900 + board)
        for channel in channels:
            head += b"C%03d" % channel + np.tile([0.7 * width, 1.3 * width], 512).astype("<f4").data
    pieces = [head]
    for k, rows in enumerate(map(iter, cube)):
        when = datetime(2024, 2, 29, 23, 59, 59) + timedelta(milliseconds=300 * k)
        date = *when.timetuple()[:6], when.microsecond // 1000
        event = b"EHDR" + struct.pack("<I7Hh", 7 + k, *date, 0)
        for board, channels in enumerate(inputs):
            event += b"B#" + struct.pack("<H", 2900 + board) + b"T#" + struct.pack("<H", k + board)
            for channel in channels:
                event += b"C%03d" % channel + (struct.pack("<I", 50) if scalers else b"")
                event += next(rows).astype("<u2").tobytes()
        pieces.append(event)
    return pieces


def wavedump2(cube):
    """Return the events of a WaveDump 2 file, which has a count of channels only if over 1."""
    return [
        struct.pack("<IQIQ", k, ticks_of(k), rows.shape[1], 8)
        + (struct.pack("<i", len(rows)) if len(rows) > 1 else b"")
        + rows.astype("<f4").tobytes()
        for k, rows in enumerate(cube)
    ]


def x742(rows, channel=0, counted=32):
    """Return records with headers of eight words, of which the size counts `counted` bytes."""
    return b"".join(
        struct.pack("<8I", counted + 4 * len(row), 0, 0, channel, k, 900 * k, 0x8F00, 37 * k)
        + row.astype("<f4").tobytes()
        for k, row in enumerate(rows)
    )


def random_rows(kind, lengths, seed=0):
    """Return random rows that cover the whole range of 14 bits."""
    rng, low = np.random.default_rng(seed), -8192 * (kind in NAB_FORMATS)
    return [rng.integers(low, low + 16384, n).astype("i2" if low else "u2") for n in lengths]


def compass_csv(rows, boards=None):
    lines = ["BOARD;CHANNEL;TIMETAG;ENERGY;CALIB_ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES"]
    for k, row in enumerate(rows):
        cells = boards[k] if boards else 0, channel_of(k), 4000 * ticks_of(k), 100 + k, k / 4, 7
        lines.append(";".join(map(str, [*cells, "0x4000", 1, *row])))
    return "\n".join(lines) + "\n"


def compass_settings(folder, *picoseconds):
    boards = "".join(f"<board><sampleTime>{ps}</sampleTime></board>" for ps in picoseconds)
    (folder / "settings.xml").write_text(f"<configuration>{boards}</configuration>")


def wavedump_ascii(rows, headers=True):
    text = ""
    for k, row in enumerate(rows):
        text += headers * (
            f"Record Length: {len(row)}\nBoardID: 31\nChannel: {channel_of(k)}\n"
            f"Event Number: {k}\nPattern: 0x0000\nTrigger Time Stamp: {ticks_of(k) % 2**31}\n"
            "DC offset (DAC): 0x1999\n"
        )
        text += "".join(f"{x:f}\n" if row.dtype.kind == "f" else f"{x}\n" for x in row)
    return text
