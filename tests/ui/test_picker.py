"""The tuner's picker, and `nabviz info`, on files that do not say all that is needed."""

import html
import shutil
from pathlib import Path

import numpy as np
import pytest

import nabviz
from nabviz.cli import info, main
from nabviz.formats.records import RecordReader
from tests.support.driver import Driver
from tests.support.makers import DATA, SETTINGS, mixed

SAMPLES = mixed(5, dtype="uint16")
FIELDS = "table", "length", "dtype", "period"


def shown(ui):
    return [name for name in FIELDS if ui[name].layout.display != "none"]


def wanted(ui):
    return [name for name in shown(ui) if "nabviz-wanted" in ui[name]._dom_classes]


def wavedump(path, rows, extra=b""):
    headers = (np.array([24 + row.nbytes, 0, 0, k % 3, k, k], "<u4") for k, row in enumerate(rows))
    with open(path, "wb") as file:  # noqa: PTH123
        file.writelines([*(h.tobytes() + r.tobytes() for h, r in zip(headers, rows, strict=True))])
        file.write(extra)
    return path


def assert_code_gives_what_is_open(ui):
    ui.settle()
    line = next(
        x
        for x in html.unescape(ui.tuner._save_panel.code.value).splitlines()
        if x.startswith("waves = ")
    )
    again = eval(line.removeprefix("waves = "))
    assert again.describe() == ui.tuner.waves.describe()
    np.testing.assert_array_equal(again.samples, ui.tuner.waves.samples)


def test_bare_samples_are_asked_about_a_step_at_a_time(tune):
    SAMPLES.tofile("bare.dat")
    np.save("a.npy", SAMPLES)
    ui = tune("bare.dat", SETTINGS)
    assert (ui.tuner.waves, shown(ui), wanted(ui)) == (None, ["length"], ["length"])
    assert ui.text("notice").endswith("give the record length")
    ui["length"].value = "2.5 k"
    assert "must be a number of samples" in ui.text("notice")
    ui["length"].value = " 2500"
    assert (shown(ui), wanted(ui)) == (["length", "dtype", "period"], [])
    ui["period"].value = "4"
    assert "unit" in ui.text("notice")
    ui["period"].value = "4 ns"
    ui["dtype"].value = "int16"
    assert "5 × 2500 int16, 4 ns" in ui.text("notice")
    assert_code_gives_what_is_open(ui)
    ui["browse"].label = "a.npy"
    assert (shown(ui), ui.tuner.waves.sample_period) == (["period"], None)
    ui["browse"].label = "bare.dat"
    assert "5 × 2500 int16, 4 ns" in ui.text("notice")
    ui["period"].value = ""
    assert ui.tuner.waves.sample_period is None


def test_a_sample_type_is_asked_for_and_a_caution_stays(tune):
    ui = tune(wavedump("wave0.dat", SAMPLES.astype("f4"), b"cut"), SETTINGS)
    assert wanted(ui) == ["dtype"]
    ui["dtype"].value = "float32"
    ui["rise-slider"].value = 77
    assert "5 whole records" in ui.text("cautions")
    assert shown(ui) == ["dtype", "period"]
    ui["browse"].label = "Simulated: noise"
    assert (shown(ui), ui["path"].value, ui["cautions"].layout.display) == ([], "", "none")


def test_the_tables_of_several_files_are_pooled(tune):
    wavedump("wave0.dat", SAMPLES)
    wavedump("wave1.dat", [*SAMPLES[:2], *SAMPLES[:, :2000]])
    ui = tune(".", SETTINGS)
    assert wanted(ui) == ["table"]
    assert [label for label, _ in ui["table"].options[1:]] == ["2500 (7)", "2000 (5)"]
    for name, count in ("2500", 7), ("2000", 5):
        ui["table"].value = name
        assert (len(ui.tuner.waves), wanted(ui)) == (count, [])
        assert_code_gives_what_is_open(ui)


def test_options_given_in_python_hold_for_the_other_tables(tune):
    np.savez("a.npz", first=SAMPLES, second=SAMPLES[:3])
    ui = tune(nabviz.open("a.npz", table="first", sample_period="8 ns")[:2], SETTINGS)
    assert (shown(ui), len(ui.tuner.waves)) == (["table"], 2)
    ui["table"].value = "second"
    assert "3 × 2500 uint16, 8 ns" in ui.text("notice")


@pytest.fixture
def picker(tmp_path, monkeypatch):
    """A picker alone. Its `told` lists the numbers of waveforms opened, and None for a failure."""
    pytest.importorskip("ipywidgets")
    from nabviz.ui.widgets.notice import Notice
    from nabviz.ui.widgets.picker import Picker

    monkeypatch.chdir(tmp_path)
    told = []
    made = Picker(Notice(), lambda waves: told.append(len(waves)), lambda: told.append(None))
    ui = Driver(made.widget)
    ui.told = told
    return ui


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("path", "absent.npy"),
        ("path", "absent/*.npy"),
        ("path", "broken.h5"),
        ("path", "tables.npz"),
        ("path", "bare.dat"),
        ("length", "many"),
        ("period", "4"),
    ],
)
def test_each_failure_to_open_is_told_and_fades_the_plots(picker, field, text):
    np.save("good.npy", SAMPLES)
    np.savez("tables.npz", first=SAMPLES, second=SAMPLES)
    SAMPLES.tofile("bare.dat")
    Path("broken.h5").write_bytes((DATA / "Run1_0.h5").read_bytes()[:3000])
    picker["path"].value = "good.npy"
    picker[field].value = text
    assert picker.told == [5, None]
    assert "nabviz-pending" in picker.tuner._dom_classes
    if field == "path":  # No other field may bring the earlier file back under this name.
        picker["period"].value = "4 ns"
        assert (picker.told[-1], picker["path"].value) == (None, text)
    picker[field].value = "good.npy" if field == "path" else ""
    assert picker.told[-1] == 5
    assert "nabviz-pending" not in picker.tuner._dom_classes


def test_a_file_that_goes_while_the_menu_is_open_fails_and_no_other_is_opened(picker):
    menu = picker["browse"]
    for name in "a.npy", "b.npy":
        np.save(name, SAMPLES)
    menu._receive(None, {"kind": "look"}, [])
    Path("a.npy").unlink()
    menu._receive(None, {"kind": "look"}, [])
    assert [label for label in menu.labels if label.endswith(".npy")] == ["b.npy"]
    menu._receive(None, {"kind": "pick", "label": "a.npy"}, [])
    assert picker.told == [None]


def run_info(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["info", *map(str, arguments)])
    return ended.value.code, *capsys.readouterr()


def test_info_goes_on_after_a_bad_file(tmp_path, capsys):
    (tmp_path / "bad.h5").write_bytes((DATA / "Run1_0.h5").read_bytes()[:3000])
    shutil.copy(DATA / "Run1_0.h5", tmp_path / "good.h5")
    status, out, errors = run_info(capsys, tmp_path / "gone", tmp_path)
    assert (status, errors.count("\n")) == (1, 2)
    assert "good.h5: nab format" in out


def test_info_takes_options_and_gives_cautions(tmp_path, capsys):
    SAMPLES.tofile(path := tmp_path / "a.dat")
    options = "--length", 2400, "--dtype", "i2", "--sample-period", "2ns"
    status, out, _ = run_info(capsys, path, *options)
    assert status == 0
    assert "5 × 2400 int16, 2 ns" in out
    assert "caution: a.dat has 5 whole records" in out
    for option in ("--length", 0), ("--dtype", "wide"), ("--sample-period", "4"):
        assert run_info(capsys, path, *option)[0] == 1


def test_info_reads_only_the_ends_of_a_large_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(info, "_MOST_BYTES", 4 * 5024)
    spans, headers = [], RecordReader.headers
    monkeypatch.setattr(RecordReader, "headers", lambda r, s: spans.append(s) or headers(r, s))
    _, out, _ = run_info(capsys, wavedump(tmp_path / "a.dat", [*SAMPLES] * 4))
    assert "channels: 2, from 0 to 1 (from the first and last 2 records)" in out
    assert spans == [slice(0, 2), slice(18, 20)]
