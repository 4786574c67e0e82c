"""The delta-Rice chunks that the fuzzer kept, through the pipeline on either device."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import nabviz
from nabviz import Flag, InputError, NabvizWarning
from tests.support.makers import DATA, SETTINGS, assert_same, write_rice

SHORT = SETTINGS.replace(rise=1, flat_top=0, trigger_rise=1, trigger_flat_top=0)


def written(path, data):
    """Bytes 0 to 7 say how the chunk is coded, as for `tests.fuzz.rice_target`."""
    chunk = (1 + data[0] % 4, 1 + data[1] % 32)
    segment, *taps = np.frombuffer(data[4:8], "i1").tolist()
    options = {"m": 1 << data[3] % 17, "taps": [1, *taps[: data[2] >> 2 & 3]], "segment": segment}
    zeros = np.zeros(chunk, "i2")
    return write_rice(path, zeros, chunk, checksum=data[2] & 1, edit=lambda *_: data[8:], **options)


def test_the_pipeline_agrees_with_the_reader(tmp_path, device):
    with np.load(DATA / "fuzzed_chunks.npz") as corpus:
        inputs = np.split(corpus["data"], np.cumsum(corpus["sizes"])[:-1])
    outcomes = []
    for k, data in enumerate(inputs):
        try:
            waves = nabviz.open(written(tmp_path / f"{k}.h5", data.tobytes()))
        except InputError:  # Options that make no sense.
            continue
        if waves.length < 3:
            continue
        samples = np.empty((len(waves), waves.length), waves.dtype)
        damaged = waves.read_into(samples)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NabvizWarning)
            result = nabviz.process(waves, SHORT, device=device)
            np.testing.assert_array_equal(result.flags & Flag.BAD_SAMPLES > 0, damaged)
            if not damaged.any():
                assert_same(result, nabviz.process(samples, SHORT, device=device))
        outcomes.append(damaged.any())
    assert 10 < sum(outcomes) < len(outcomes) - 10


def sanitize():
    with tempfile.TemporaryDirectory() as folder:
        test_the_pipeline_agrees_with_the_reader(Path(folder), "cuda")
