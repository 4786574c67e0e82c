"""Coverage-guided fuzzing of nabviz's own parsers: `python -m tests.fuzz TARGET --seconds 600`.

It needs `pip install atheris`. A target may raise NabvizError and warn with NabvizWarning. Anything
else is a finding, as is a hang or a large allocation. Unknown options go to libFuzzer. Give the
names of files to replay those inputs. The first bytes of an input choose the options of `open`.
"""

import argparse
import gc
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
import types
import warnings
import zlib
from functools import cache, partial
from pathlib import Path
from unittest import mock

if __name__ == "__main__":  # numba reads these as it is imported.
    HOME = Path(os.environ.get("NABVIZ_FUZZ", Path(tempfile.gettempdir()) / "nabviz-fuzz"))
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(HOME / "numba"))

import h5py
import numpy as np
import pandas as pd
from numba.core.dispatcher import Dispatcher

import nabviz
from nabviz import NabvizError, NabvizWarning, Settings
from nabviz.formats.chunks.reader import CHUNK
from nabviz.formats.delta_rice import cpu, reader
from nabviz.formats.lh5 import codecs
from nabviz.formats.recognition import tables_in
from nabviz.formats.stored import StoredFile
from nabviz.settings import in_samples, load_kernel
from nabviz.units import parse_period
from tests.formats import test_lh5
from tests.support import binaries, makers

SAMPLES = makers.mixed(3, 24, baseline=3000, dtype="uint16")
#: Going through an HDF5 file is slow, so a codec's target does that for one input in this many.
THROUGH_HDF5 = 16
#: Under atheris a process grows by up to 400 kB an input, so a new one takes over the corpus when
#: it has grown by this much. It ends with this status to say so.
MOST_GROWTH, WORN_OUT = 500 << 20, 3


def read_all(path, **options):
    """Open and read a file's first few tables, as a user would."""
    dtype = options.get("dtype") and np.dtype(options["dtype"])
    tables = tables_in(path, options.get("format"), options.get("length"), dtype)
    for name in [table.name for table in tables[:3]]:
        try:
            waves = nabviz.open(path, table=name or None, **options)
            # A compressed file may hold far more than its size. Reading all of it is no fault.
            waves = waves[: max(1, (1 << 22) // max(waves.length, 1))]
            assert waves.samples.shape == (len(waves), waves.length)
            assert all(len(column) == len(waves) for column in waves.columns().values())
            assert len(waves[::-2].samples) == len(waves[::2])
            assert len(nabviz.open(waves, tick="8.5 ns").columns()["row"]) == len(waves)
        except NabvizError:
            pass


def written(name, data):
    Path(name).unlink(missing_ok=True)
    Path(name).write_bytes(data)
    return Path(name)


def file_target(kinds, data):
    """Byte 0 chooses the file's name and the options."""
    if data:
        name, format = kinds[(data[0] & 3) % len(kinds)]
        options = {
            "format": format if data[0] & 4 else None,
            "length": SAMPLES.shape[1] if data[0] & 8 else None,
            "dtype": [None, "uint16", "uint8", "float32"][data[0] >> 4 & 3],
        }
        read_all(written(name, data[1:]), **options)


@cache
def in_python(module):
    """Return a copy of `module` with uncompiled loops, whose branches the fuzzer can see."""
    import atheris

    scope = vars(module) | {"__name__": "uncompiled"}
    scope |= {"leading_zeros": lambda window: 64 - int(window).bit_length()}
    for name, loop in vars(module).items():
        if isinstance(loop, Dispatcher):
            scope[name] = atheris.instrument_func(types.FunctionType(loop.py_func.__code__, scope))
    return types.SimpleNamespace(**scope)


def lh5_target(codec, data):
    """Byte 0 is a row's length, and the rest its code."""
    if len(data) < 2:
        return
    coded, outcomes = np.frombuffer(data[1:], "u1").copy(), []
    for module in codecs, in_python(codecs):
        out = np.zeros(data[0], "i4" if codec == test_lh5.VARINTS else "u2")
        outcomes.append((bool(getattr(module, codec)(coded, out)), out.tolist()))
    assert outcomes[0] == outcomes[1]
    if zlib.crc32(data) % THROUGH_HDF5 == 0:
        ends = np.array([len(coded), *np.frombuffer(data[-2:], "i1")], int).cumsum()
        sizes = data[0] if len(data) % 2 else np.frombuffer((data * 2)[:3], "i1")
        stored = {"cumulative_length": ends, "flattened_data": np.tile(coded, 3)}
        read_all(test_lh5.write(Path("a.lh5"), SAMPLES, codec, decoded_size=sizes, **stored))


def lh5_seeds(codec):
    rows = [*SAMPLES, makers.mixed(1, 200, dtype="uint16")[0], np.full(60, 7), [65535, 0]]
    return [bytes([len(row)]) + test_lh5.encode(codec, row) for row in rows]


@cache
def rice_in_python():
    loops = in_python(cpu)

    def decode(*arguments):
        wide = arguments[-1].astype(np.int64)  # Only compiled code wraps as it stores.
        with np.errstate(over="ignore"):
            endings = loops.decode(*arguments[:-1], wide)
        arguments[-1][:] = wide
        return endings

    return types.SimpleNamespace(**vars(loops) | {"decode": decode})


def rice_target(data):
    """Bytes 0 to 7 are the chunk's shape and the filter's options, and the rest is the chunk."""
    if len(data) < 9:
        return
    chunk, checksum, skipped = (1 + data[0] % 4, 1 + data[1] % 32), bool(data[2] & 1), data[2] >> 6
    shape = (chunk[0], max(1, chunk[1] - (data[2] >> 1 & 1)))
    segment, *taps = np.frombuffer(data[4:8], "i1").tolist()
    m, taps = 1 << data[3] % 17, [1, *taps[: data[2] >> 2 & 3]]
    options = tuple(np.array([m, segment, len(taps), *taps]).astype("u4").tolist())
    file, outcomes = StoredFile(written("chunk", data[8:])), []
    chunks = np.array([[(0, file.size, skipped)]], CHUNK)
    for loops in cpu, rice_in_python():
        try:
            rice = reader.RiceReader(file, shape, np.dtype("i2"), chunk, chunks, options, checksum)
        except ValueError:  # Options that make no sense, which `open` reports.
            return
        out, damaged = np.zeros(shape, "i2"), np.zeros(shape[0], bool)
        with mock.patch.object(reader, "cpu", loops):
            rice.read_span(0, out, damaged)
        outcomes.append((damaged.tolist(), out[~damaged].tolist()))
    assert outcomes[0] == outcomes[1]
    if zlib.crc32(data) % THROUGH_HDF5 == 0 and segment:
        path = makers.write_rice(
            Path("a.h5"), np.zeros((2 * chunk[0] - 1, chunk[1] + data[1] // 128), "i2"), chunk,
            m=m, segment=segment, taps=taps, checksum=checksum, edit=lambda *_: data[8:],
        )  # fmt: skip
        read_all(path)


def rice_seeds():
    for k, (bits, segment, taps) in enumerate([(3, 24, [-1]), (0, -1, []), (5, 7, [-2, 1])] * 4):
        path = makers.write_rice(
            Path("a.h5"), SAMPLES, SAMPLES.shape,
            m=1 << bits, segment=segment, taps=[1, *taps], checksum=k % 2, legacy=k > 5,
        )  # fmt: skip
        start = [2, 23, k % 2 + 4 * len(taps), bits, segment, *taps, 0, 0, 0][:8]
        with h5py.File(path) as root:
            yield np.array(start, "i1").tobytes() + root["data"].id.read_direct_chunk((0, 0))[1]


def settings_target(data):
    """Byte 0 chooses between a settings file, a kernel file, a time and a period."""
    kind, text = sum(data[:1]) % 4, data[1:].decode(errors="replace")
    if kind == 0:
        settings = Settings.load(written("s.toml", data[1:]))
        settings.save("again.toml", overwrite=True)
        assert Settings.load("again.toml") == settings
        in_samples(settings, 2500, 4.0)
    elif kind == 1:
        load_kernel(written("k.txt", data[1:]))
    elif kind == 2:
        in_samples(makers.SETTINGS.replace(rise=text, decay=text), 2500, 4.0)
    else:
        assert 0 < parse_period(text) < np.inf


def settings_seeds():
    for changes in {"rise": "5 µs", "channels": {3: {"decay": 9}}}, {"kernel": [0.5, -1]}:
        extra = {"filter": "fir"} if "kernel" in changes else {}
        makers.SETTINGS.replace(**changes, **extra).save("s.toml", overwrite=True)
        yield b"\0" + Path("s.toml").read_bytes()
    yield from (b"\1" + text for text in (b"0.5\n1 # one\n", b"0,5; -1e-3", b"1, 2, 3"))
    for text in "5us", "5 µs", "5e-6 s", "1,5 NS", "40 samples":
        yield from (bytes([kind]) + text.encode() for kind in (2, 3))


def saved(save, *arguments, **options):
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def numpy_seeds():
    for array in SAMPLES, SAMPLES.T.astype(">f4").T, np.asfortranarray(SAMPLES), SAMPLES.ravel():
        yield saved(np.save, array)
    yield saved(np.save, np.asfortranarray(SAMPLES.reshape(3, 2, 12)))
    for save in np.savez, np.savez_compressed:
        yield saved(save, waves=SAMPLES.reshape(3, 2, 12), ch=[4, 5], gain=np.ones((3, 2)))
        yield saved(save, waves=SAMPLES, channel=np.arange(3), other=SAMPLES[:2] / 2)


def netcdf_seeds():
    import xarray as xr

    times = ("time", np.arange(24.0), {"units": "ns"})
    waves = ("event", "time"), SAMPLES.astype("i2")
    data = xr.Dataset({"waves": waves, "channel": ("event", np.int32([1, 2, 3]))}, {"time": times})
    for format, unlimited in ("NETCDF3_CLASSIC", ["event"]), ("NETCDF3_64BIT", []):
        data.to_netcdf("a.nc", format=format, engine="scipy", unlimited_dims=unlimited)
        yield Path("a.nc").read_bytes()
    cube = ("channel", "event", "sample"), SAMPLES.reshape(2, 3, 12).astype("i2")
    xr.Dataset({"waves": cube}, {"channel": np.int32([4, 5])}).to_netcdf("a.nc", engine="scipy")
    yield Path("a.nc").read_bytes()


def text_seeds():
    trace = np.c_[np.arange(24) * 8e-9, SAMPLES[0] / 1e3]
    for table, header in (SAMPLES, ""), (SAMPLES.T, "a,b,c"), (trace, "Scope,1\nTime (s),Ampl"):
        text = saved(np.savetxt, table, "%g", ",", header=header, comments="")
        yield from (text, text.replace(b",", b"\t"), text.decode().encode("utf-16"))
        yield b"\xef\xbb\xbf" + text.translate(bytes.maketrans(b",.", b";,")).replace(
            b"\n", b"\r\n"
        )
    channels = [f"{t / 20:.9f},{v},,{t:.2e},{v},,".encode() for t, v in trace]
    channels[0] += b"Horizontal Units,s"
    yield b"\n".join([b"TIME,CH1,,TIME,REF1", *channels])
    for frame in map(pd.DataFrame, (SAMPLES[:2] / 8, SAMPLES[0] / 8, SAMPLES.T)):
        yield from (frame.to_csv(**{label: False}).encode() for label in ("header", "index"))
        yield frame.stack().to_csv().encode()


def binary_seeds(*kinds):
    for kind in kinds:
        for rows in SAMPLES, [SAMPLES[0], SAMPLES[1, :8], SAMPLES[2, :0]], [*SAMPLES[:, :4]] * 4:
            yield b"".join(binaries.records(kind, rows))
        if kind == "wavedump":
            yield SAMPLES.tobytes()
            yield from (b"".join(binaries.records(kind, SAMPLES.astype(t))) for t in ("u1", "f4"))


def drs4_seeds():
    cube = np.resize(SAMPLES, (2, 2, 1024))
    yield b"".join(binaries.drs4(cube[:, :1]))
    yield b"".join(binaries.drs4(cube[:1], [[1], [3]], [0.2, 0.5], scalers=False))


def wavedump2_seeds():
    for cube in SAMPLES[:, None], SAMPLES.reshape(3, 2, 12), [SAMPLES, SAMPLES[:, :8]]:
        yield b"".join(binaries.wavedump2(cube))


def x742_seeds():
    yield from (binaries.x742(SAMPLES, 8, counted) for counted in (32, 24))
    yield binaries.wavedump_ascii(SAMPLES / 8).replace("Channel: 3", "Channel: TR_0_0").encode()


def unknown_binary_seeds():
    """Samples with and without headers of no known format, for the checks of `formats.bare`."""
    rows = makers.mixed(16, 24, baseline=3000, dtype="uint16")
    yield rows.tobytes()
    yield np.c_[np.full(16, 0xABCD), np.arange(16), rows].astype("u2").tobytes()
    yield b"Model=Scope;Points=24;Units=V\n" + rows.astype("f4").tobytes()


def root_seeds():
    import awkward as ak
    import uproot

    ragged = ak.Array([SAMPLES[0].tolist(), [1, 2], []])
    for waves in SAMPLES, SAMPLES.reshape(3, 2, 12), ragged:
        with uproot.recreate("a.root", compression=None) as root:
            kind = "var * int64" if waves is ragged else np.dtype((waves.dtype, waves.shape[1:]))
            root.mktree("t", {"w": kind, "ch": "i4"}).extend({"w": waves, "ch": np.arange(3)})
        yield Path("a.root").read_bytes()


def compass_csv_seeds():
    for rows in SAMPLES, [SAMPLES[0], SAMPLES[1, :8], []]:
        yield binaries.compass_csv(rows, [0, 1, 0]).encode()


def wavedump_ascii_seeds():
    for rows, headers in (SAMPLES, True), (SAMPLES, False), (SAMPLES[:, :3] / 8, True):
        yield binaries.wavedump_ascii(rows, headers).encode()


def compass_xml_target(data):
    written("settings.xml", data)
    read_all(written("a.csv", binaries.compass_csv(SAMPLES, [0, 1, 0]).encode()))


def compass_xml_seeds():
    for picoseconds in (2000,), (2000, 4000):
        binaries.compass_settings(Path(), *picoseconds)
        yield Path("settings.xml").read_bytes()


def of_files(seeds, *kinds):
    """Return a target and its seeds. Each of `kinds` is a file's name and its `format=`."""
    choices = [kind + options for kind in range(len(kinds)) for options in (0, 4, 8, 28)]
    return (
        partial(file_target, kinds),
        lambda: [bytes([choice]) + seed for seed in seeds() for choice in choices],
    )


TARGETS = {
    "nab": of_files(
        partial(binary_seeds, *binaries.NAB_FORMATS),
        *(binaries.FILES[kind] for kind in ("wave", "nab0", "ca45", "lanl")),
    ),
    "compass": of_files(partial(binary_seeds, "compass1", "compass2"), ("a.BIN", "compass")),
    "compass-csv": of_files(compass_csv_seeds, ("a.csv", "compass")),
    "compass-xml": (compass_xml_target, compass_xml_seeds),
    "wavedump": of_files(partial(binary_seeds, "wavedump"), ("wave0.dat", "wavedump")),
    "wavedump-ascii": of_files(wavedump_ascii_seeds, ("wave0.txt", "wavedump")),
    "wavedump2": of_files(wavedump2_seeds, ("a.bin", "wavedump2")),
    "x742": of_files(x742_seeds, ("wave_9.dat", "wavedump"), ("TR_0_0.dat", "wavedump")),
    "drs4": of_files(drs4_seeds, ("a.dat", "drs4")),
    "bare": of_files(unknown_binary_seeds, ("a.raw", "wavedump")),
    "root": of_files(root_seeds, ("a.root", "root")),
    "text": of_files(text_seeds, ("a.csv", "text")),
    "numpy": of_files(numpy_seeds, ("a.npy", "npy"), ("a.npz", "npz")),
    "netcdf": of_files(netcdf_seeds, ("a.nc", "netcdf")),
    "lh5-varints": (partial(lh5_target, test_lh5.VARINTS), partial(lh5_seeds, test_lh5.VARINTS)),
    "lh5-radware": (partial(lh5_target, test_lh5.RADWARE), partial(lh5_seeds, test_lh5.RADWARE)),
    "delta-rice": (rice_target, rice_seeds),
    "settings": (settings_target, settings_seeds),
}


def attempt(target, data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", NabvizWarning)
        warnings.filterwarnings("ignore", ".*created on Python 2")  # NumPy's, and it is right.
        try:  # noqa: SIM105
            target(data)
        except NabvizError:
            pass


def instrument(atheris):
    """Follow the branches of the parsers, except in code that numba has to read."""
    everything = gc.get_objects()
    loops = {each.py_func.__code__ for each in everything if issubclass(type(each), Dispatcher)}
    for each in everything:
        if type(each) is types.FunctionType and each.__code__ not in loops:
            name = str(each.__globals__.get("__name__"))
            if name.startswith(("nabviz.formats", "nabviz.settings", "nabviz.units")):
                atheris.instrument_func(each)


def mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


def main():
    import atheris

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--round", action="store_true", help=argparse.SUPPRESS)
    given, rest = parser.parse_known_args()
    if not given.round and all(each.startswith("-") for each in rest):
        end, status = time.monotonic() + given.seconds, WORN_OUT
        while status == WORN_OUT and (left := int(end - time.monotonic())) > 0:
            options = given.target, "--round", f"--seconds={left}", *rest
            status = subprocess.call([sys.executable, "-m", "tests.fuzz", *options])
        sys.exit(0 if status == WORN_OUT else status)
    target, seeds = TARGETS[given.target]
    folder = HOME.absolute() / given.target
    corpus, work = folder / "corpus", folder / f"work-{os.getpid()}"
    replays = [str(Path(each).absolute()) for each in rest if not each.startswith("-")]
    corpus.mkdir(parents=True, exist_ok=True)
    work.mkdir()
    os.chdir(work)
    longest = max(map(len, made := list(seeds())))
    for k, seed in enumerate(made):
        (corpus / f"seed-{k}").write_bytes(seed)
        attempt(target, seed)  # Compiles and imports, which would look like a hang later.
    instrument(atheris)
    print(f"Findings go to {folder}", file=sys.stderr)
    # libFuzzer sees only memory that is touched. This makes any large allocation a MemoryError.
    mapped = mapped_bytes()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)

    def attempt_while_fresh(data):
        attempt(target, data)
        if given.round and mapped_bytes() > mapped + MOST_GROWTH:
            os._exit(WORN_OUT)

    limits = ["-timeout=20", "-rss_limit_mb=1024", f"-max_len={max(4096, longest)}"]
    atheris.Setup(
        [
            sys.argv[0], *limits, f"-max_total_time={given.seconds}", f"-artifact_prefix={folder}/",
            "-print_final_stats=1", *(each for each in rest if each.startswith("-")),
            *(replays or [str(corpus)]),
        ],
        attempt_while_fresh,
    )  # fmt: skip
    atheris.Fuzz()


if __name__ == "__main__":
    main()
