import dataclasses
import math
import pickle

import numpy as np
import pytest
import xarray as xr

import nabviz
from nabviz import OutputError, Settings, SettingsError
from nabviz.settings import as_python, in_samples, load_kernel
from tests.support.makers import DATA

EVERYTHING = Settings(
    rise="5 us", flat_top=50, decay=math.inf, polarity="negative", trigger_rise="400 ns",
    trigger_flat_top=8, threshold=12.5, filter="fir", kernel=[0.5, 0.5, -1], baseline_length=700,
    pedestal=-8.25, pickoff="fixed", saturation=-8000,
    channels={12: {"decay": 1300}, 3: {"rise": "2 us", "decay": math.inf}},
)  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "5us",
        "5 µs",
        "5 μs",
        "5 US",
        "5 usec",
        "5 Microseconds",
        "5\xa0µS",
        "5e-6 s",
        " 5000ns ",
        "0.005 ms",
        "5,0 us",
        "1250",
        "1250 samples",
        np.int16(1250),
    ],
)
def test_spellings_of_one_time(text):
    assert in_samples(Settings(rise=text), 7000, 4).rise == 1250


def test_lengths_round_to_the_nearest_sample_and_decay_does_not():
    used = in_samples(Settings(rise=10.4, flat_top="10 ns", decay="10 ns"), 100, 4)
    assert (used.rise, used.flat_top, used.decay, used.baseline_length) == (10, 3, 2.5, 10)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rise": "5 parsecs"}, "rise must be a number of samples or a time"),
        ({"rise": "1,250 ns"}, "ambiguous"),
        ({"rise": np.timedelta64(5, "us")}, "rise must be"),
        ({"rise": True}, "rise must be"),
        ({"rise": math.inf}, "finite"),
        ({"threshold": math.nan}, "threshold must be a number"),
        ({"flat_top": -1}, "cannot be negative"),
        ({"flattop": 1}, "did you mean 'flat_top'"),
        ({"filter": "trapezium"}, "did you mean 'trapezoid'"),
        ({"polarity": -1}, "positive, negative"),
        ({"filter": "fir"}, "kernel"),
        ({"filter": "fir", "kernel": [[1]]}, "kernel must be a flat"),
        ({"channels": {"a": {}}}, "whole numbers"),
        ({"channels": {1: 5}}, "must look like"),
        ({"channels": {1: {"dekay": 5}}}, "Channel 1: .*did you mean 'decay'"),
        ({"channels": {1: {"filter": "cusp"}}}, "cannot differ"),
    ],
)
def test_bad_values_are_named(fields, message):
    with pytest.raises(SettingsError, match=message):
        Settings().replace(**fields)


def test_settings_are_values():
    with pytest.raises(dataclasses.FrozenInstanceError):
        EVERYTHING.rise = 3
    with pytest.raises(TypeError):
        EVERYTHING.channels[12]["decay"] = 3
    assert {pickle.loads(pickle.dumps(EVERYTHING))} == {EVERYTHING}
    assert eval(as_python(EVERYTHING), {"nabviz": nabviz}) == EVERYTHING
    assert EVERYTHING.replace(rise=9).rise == 9


def test_saving_loses_nothing_and_overwrites_nothing_unasked(tmp_path):
    EVERYTHING.save(path := tmp_path / "s.toml")
    with pytest.raises(OutputError, match="exists"):
        Settings().save(path)
    assert Settings.load(path) == EVERYTHING
    Settings().save(path, overwrite=True)
    assert Settings.load(path) == Settings()
    assert list(tmp_path.iterdir()) == [path]


def test_format_version_1_opens():
    assert Settings.load(DATA / "settings_v1.toml") == EVERYTHING
    corrections = {"wake": (0.2, 0.05), "wake_length": "2 us", "min_step": 0.25, "max_tilt": 12}
    assert Settings.load(DATA / "settings_v2.toml") == Settings(pedestal="off", **corrections)


def test_a_file_as_someone_typed_it(tmp_path):
    text = '\ufeff# mine\r\nformat_version = "1"\r\n\r\nRise = "5 µs"\r\n'
    text += 'flat-top = "50"\r\nFILTER = "Double Trapezoid"\r\n'
    (path := tmp_path / "s.toml").write_bytes(text.encode())
    assert Settings.load(path) == Settings(rise="5 us", flat_top=50, filter="double_trapezoid")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format_version = 3", "newer nabviz"),
        ("\n", "is empty"),
        ("Title\nrise = [5", "Unclosed array"),
        ("rise 5 us\ndecay = 9", "line 1"),
        ("polarity negative\ndecay = 9", "line 1"),
        ("rize: 5\ndecay = 9", "did you mean 'rise'"),
        ("decay = 9\nstray words", "line 2"),
        ("rise = 1,250", "ambiguous"),
        ("rise = 1,250 ns", "ambiguous"),
        ("rise = 1\nRISE = 2", "twice"),
        ("decay = 9\nrise 250\n", "line 2, 'rise 250', is not a setting"),
        ("rise = 1\nrise = 2", "line 2, 'rise = 2', is given twice"),
        ("rise = 1".encode("utf-16-le").decode(), "UTF-16"),
        (None, "No such file"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    if text:
        (tmp_path / "s.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"s.toml: .*{message}"):
        Settings.load(tmp_path / "s.toml")


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.5\n",
        "# taps\r\n0,5\r\n\r\n-1,5\r\n",
        "0.5,-1.5",
        "0.5, -1.5,",
        "0,5;-1,5",
        "0,5\t-1,5",
        "0.5 -1.5",
        "0,5 -1,5",
        "0,5, -1,5",
        '"0,5","-1,5"',
        '\ufeffMy taps;\n;\n"0,5";\n"-1,5";\n',
        "tap\n0.5,\n-1.5,\n",
    ],
)
def test_a_kernel_file_however_it_is_saved(tmp_path, text):
    (path := tmp_path / "k.txt").write_text(text)
    assert load_kernel(path) == (0.5, -1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\nx\n2", "line 2"),
        ("tap\nn/a\n2\n3", "line 2"),
        ("1\n#N/A\n2", "line 2"),
        ("n,tap\n0,5\n1,3", "two columns"),
        ("0\n0.5\n-1.5\n", "first 0 may be a column's name"),
        ("0\n0,5\n1e-05\n", "first 0 may be a column's name"),
        (",0\n0,1\n1,2\n2,1\n", "numbered"),
    ],
)
def test_a_bad_kernel_file_is_named(tmp_path, text, message):
    (path := tmp_path / "k.txt").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_kernel(path)


@pytest.mark.parametrize("title", ["Filter settings", "Run 12: germanium, 3 May", "# mine"])
def test_a_file_that_is_not_quite_toml(tmp_path, title):
    text = f"{title}\n\nRise = 2,5 us  # long\nFlat Top: 50;\nTriggerRise = “8”\n"
    text += "polarity = Negative\n[Channels.3]\ndecay = 5e-6 s\n"
    (path := tmp_path / "s.toml").write_text(text, encoding="utf-8")
    own = {3: {"decay": "5e-6 s"}}
    expected = Settings(rise="2.5 us", flat_top=50, trigger_rise=8, polarity="negative")
    assert Settings.load(path) == expected.replace(channels=own)


def test_a_statistic_of_a_result_is_a_number():
    column = xr.DataArray([1.0, 2.0])
    assert Settings(pedestal=column.mean(), rise=column.max()) == Settings(pedestal=1.5, rise=2)
    with pytest.raises(SettingsError, match=r"^threshold must be a number, not [^\n]*$"):
        Settings(threshold=column)


@pytest.mark.parametrize("line", ["tau: 1250", "Peaking time: 2,5 µs", "shaping 5us"])
def test_an_unknown_first_setting_is_not_a_title(tmp_path, line):
    (path := tmp_path / "s.toml").write_text(f"{line}\nrise: 3\n", encoding="utf-8")
    with pytest.raises(SettingsError, match=r"Unknown setting|line 1"):
        Settings.load(path)
