"""Excerpts, CSV and reports: what is sent must say what the result says, and nothing else."""

import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import h5py
import numpy as np
import pytest

import nabviz
from nabviz import Flag, InputError, NabvizWarning, OutputError, SettingsError
from nabviz.analysis import calibrate
from nabviz.analysis import export as spreadsheets
from nabviz.cli import main
from nabviz.formats import excerpt as excerpting
from tests.support.makers import (
    DATA,
    SETTINGS,
    assert_same,
    mixed,
    noisy,
    record,
    write_lh5,
    write_rice,
)

NAB = DATA / "Run1_0.h5"
GAINS = {3: 0.5, 7: 0.4}  # keV per ADC
LINES = (400, 1000)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Two lines in two channels, each a table of its own. Five of each 125 are piled up."""
    tables = {}
    for channel, gain in GAINS.items():
        heights = np.random.default_rng(channel).normal(np.tile(LINES, 60), 2) / gain
        records = [record((1000, h)) for h in heights] + [record((1000, 900), (1400, 500))] * 5
        tables[f"ch{channel:03}/raw/waveform"] = noisy(records, seed=channel), 4, {}
    return write_lh5(tmp_path_factory.mktemp("source") / "source.lh5", tables)


@pytest.fixture(scope="module")
def result(source):
    return nabviz.process(source, SETTINGS, device="cpu")


@pytest.fixture(scope="module")
def calibration(result):
    return calibrate(result, LINES, channel=True)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, capsys.readouterr().err

    return call


# Excerpts


def test_an_excerpt_gives_the_numbers_and_headers_of_the_originals(device, monkeypatch):
    monkeypatch.setattr(excerpting, "_CHUNK_BYTES", 30_000)
    monkeypatch.setattr(excerpting, "_CHUNKS_PER_BATCH", 2)
    rows = [40, 3, 3, 17, 59, 0, 22]
    waves = nabviz.simulate("beta", 60, output="run.h5", compress=True)[rows]
    settings = SETTINGS.replace(rise="1 us", channels={5: {"decay": "inf"}})
    nabviz.save_waveforms(waves, "few.h5", settings)
    few = nabviz.open("few.h5")
    assert (few.settings, few.sample_period, few.simulated) == (settings, 4, True)
    assert waves.settings is None
    np.testing.assert_array_equal(few.samples, waves.samples)
    for name in set(waves.headers) - {"file", "row"}:
        assert few.headers[name].identical(waves.headers[name])
    assert few.headers["source_row"].values.tolist() == rows
    assert set(few.headers["source_file"].values) == {str(Path("run.h5").absolute())}
    again = nabviz.process(few, few.settings, device=device, output="few.nc")
    assert_same(again, nabviz.process(waves, settings, device=device))
    assert nabviz.load("few.nc")["source_file"].values[0].endswith("run.h5")

    nabviz.save_waveforms(few[[3, 0]], "fewer.h5")
    fewer = nabviz.open("fewer.h5")
    assert (fewer.settings, fewer.headers["source_row"].values.tolist()) == (settings, [17, 40])


def test_an_excerpt_keeps_damage_and_the_14_bit_full_scale():
    samples = noisy([record((1000, 500))] * 6)
    samples[0, 1001] = 8191
    write_rice(
        "run.h5", samples, (2, 2500), name="waveforms/singles/waveforms",
        edit=lambda k, data: data[:-1] + bytes([data[-1] ^ 1]) if k == 1 else data,
    )  # fmt: skip
    nabviz.save_waveforms("run.h5", "few.h5")
    with pytest.warns(NabvizWarning, match="Rows 2 to 3"):
        before, after = (nabviz.process(name, SETTINGS) for name in ("run.h5", "few.h5"))
    assert_same(before, after)
    assert (after["flags"].values & 3).tolist() == [Flag.SATURATED, 0, 1, 1, 0, 0]


@pytest.mark.parametrize("dtype", ["uint16", "float32", ">i4"])
def test_an_excerpt_of_bare_samples(dtype):
    np.save("run.npy", samples := mixed(3, dtype=dtype))
    nabviz.save_waveforms("run.npy", "few.h5")
    few = nabviz.open("few.h5")
    assert (few.dtype.name, few.sample_period, few.settings) == (samples.dtype.name, None, None)
    with h5py.File("few.h5") as root:
        np.testing.assert_array_equal(root["samples"], samples)


@pytest.mark.parametrize("version", [1, 2])
def test_an_excerpt_of_each_format_version_opens_and_a_later_one_is_refused(version):
    few = nabviz.open(DATA / f"excerpt_v{version}.h5")
    if version > 1:
        assert few.headers.wall_time[0] == np.datetime64("2025-06-15T16:13:20.001")
    expected = np.load(DATA / "delta_rice/nab_m8_L7000_fletcher.npy")[[5, 2]]
    np.testing.assert_array_equal(few.samples, expected)
    assert (few.settings, few.sample_period, few.full_scale) == (SETTINGS, 4, (-8192, 8191))
    assert few.headers["source_row"].values.tolist() == [5, 2]
    with h5py.File(shutil.copy(DATA / "excerpt_v1.h5", "new.h5"), "r+") as root:
        root.attrs["format_version"] = 3
    with pytest.raises(InputError, match="newer nabviz"):
        nabviz.open("new.h5")


def test_what_cannot_be_saved_is_refused():
    waves = nabviz.open(shutil.copy(NAB, "run.h5"))
    with pytest.raises(OutputError, match="is an input"):
        nabviz.save_waveforms(waves[:2], "run.h5", overwrite=True)
    with pytest.raises(InputError, match="no waveforms"):
        nabviz.save_waveforms(waves[:0], "few.h5")
    with pytest.raises(SettingsError, match="not a dict"):
        nabviz.save_waveforms(waves, "few.h5", {"rise": 3})
    assert [path.name for path in Path().iterdir()] == ["run.h5"]
    assert Path("run.h5").read_bytes() == NAB.read_bytes()


# CSV


def rows_in(path):
    with Path(path).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_csv_reads_back_exactly(monkeypatch):
    monkeypatch.setattr(spreadsheets, "_CHUNK_ROWS", 7)
    result = nabviz.process(nabviz.simulate("beta", 30), SETTINGS)
    result["timestamp"] += 2**62 + 1
    nabviz.export_csv(result, "all.csv")
    rows = rows_in("all.csv")
    for name in (name for name in result.variables if result[name].dims == ("waveform",)):
        read = np.array([row[name].rstrip("Z") or "nan" for row in rows]).astype(result[name].dtype)
        np.testing.assert_array_equal(read, result[name], err_msg=name)
    assert any(row["baseline"].startswith("-") for row in rows)
    assert {(row["input"], row["simulated"]) for row in rows} == {("a simulated beta run", "1")}


def test_csv_of_the_pulses_of_a_selection(result, calibration, monkeypatch):
    monkeypatch.setattr(spreadsheets, "_CHUNK_ROWS", 100)
    nabviz.export_csv(result.isel(waveform=[249, 1]), "p.csv", pulses=True, calibration=calibration)
    rows = rows_in("p.csv")
    assert [(row["waveform"], row["channel"], row["flag_names"]) for row in rows] == [
        ("1", "3", ""), ("249", "7", "pile_up"), ("249", "7", "pile_up"),
    ]  # fmt: skip
    kev = [float(row["pulse_energy_kev"]) for row in rows]
    np.testing.assert_allclose(kev, [1000, 900 * 0.4, 500 * 0.4], atol=6)
    for pulses in False, True:
        nabviz.export_csv(result.isel(waveform=[]), "none.csv", pulses=pulses, overwrite=True)
        assert Path("none.csv").read_text().count("\n") == 1


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@A1", "\tA1", "\rA1", ' =A1,"\n='])
def test_text_stays_text_in_a_spreadsheet(result, name):
    odd = result.isel(waveform=[0]).assign_attrs(inputs=[name]).assign({name: ("waveform", [name])})
    nabviz.export_csv(odd, "odd.csv")
    (row,) = rows_in("odd.csv")
    assert row["input"] == row[f"'{name}"] == f"'{name}"


# Reports


class Page(HTMLParser):
    """A report's text and table rows by section, its tags, and the JSON that it embeds."""

    def __init__(self, path="r.html"):
        super().__init__()
        self.text, self.rows, self.tags, self.json = {}, {}, [], []
        self._section, self._open = "header", (None, {})
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self._open = tag, dict(attrs)
        self.tags.append(self._open)
        if tag == "section":
            self._section = dict(attrs)["id"]
        if tag == "tr":
            self.rows.setdefault(self._section, []).append([])

    def handle_endtag(self, tag):
        self._open = None, {}

    def handle_data(self, data):
        tag, attrs = self._open
        if attrs.get("type") == "application/json":
            self.json.append(json.loads(data))
        elif tag not in ("script", "style") and data.strip():
            self.text[self._section] = f"{self.text.get(self._section, '')}{data.strip()} "
            if tag in ("td", "th"):
                self.rows[self._section][-1].append(data)

    @property
    def centres(self):
        return [float(row[0].split()[0].replace(",", "")) for row in self.rows["fits"][1:]]


@pytest.fixture
def report():
    pytest.importorskip("bokeh")

    def write(result, **options):
        nabviz.report(result, "r.html", overwrite=True, **options)
        return Page()

    return write


def test_a_calibrated_report(report, result, calibration):
    page = report(result, calibration=calibration)
    assert "Waveforms 250 In the spectrum 240 Removed by flags 10 (4.0%)" in page.text["header"]
    assert "Simulated" not in page.text["header"]
    assert ["Rise", "300 samples", "1.2 µs"] in page.rows["settings"]
    assert ["Pile up", "10", "4.00%", "removed"] in page.rows["flags"]
    np.testing.assert_allclose(page.centres, LINES, atol=0.5)
    gains = {int(row[0]): float(row[2]) for row in page.rows["calibration"][1:]}
    assert gains == pytest.approx(GAINS, rel=3e-3)
    assert re.search(r"Typical.*Typical.*Flagged: pile up", page.text["examples"])

    fine = next(item for item in page.json if "counts" in item)
    kev = fine["low"] + fine["width"] * np.repeat(np.arange(len(fine["counts"])), fine["counts"])
    assert fine["width"] < 0.04
    assert [np.count_nonzero(abs(kev - line) < 10) for line in LINES] == [120, 120]
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert links == ["data:,"]
    assert any("default-src 'none'" in a.get("content", "") for _, a in page.tags)


def test_a_report_fits_what_it_finds_or_is_asked_to(report, result):
    bare = result.drop_vars("row")
    expected = sorted(line / gain for line in LINES for gain in GAINS.values())
    np.testing.assert_allclose(report(bare).centres, expected, atol=2)
    page = report(bare, peaks=[(2470, 2530), (1500, 1600)])
    assert page.centres == [pytest.approx(2500, abs=2)]
    assert "no fit. Too few counts to fit: 0 between 1500 and 1600" in page.text["fits"]


def test_a_report_shows_each_measured_column(report, source):
    def big(batch):
        return {"yes": batch.energy > 1500, "never": batch.energy * np.nan}

    big.__name__ = "<b>big</b>"
    own = {"gate": nabviz.measurements.Charge(-5, 20), "big": big}
    result = nabviz.process(source, SETTINGS.replace(measurements=own), output="a.nc")
    page = report(nabviz.load("a.nc"), peaks=[])
    shown = "240 shown · 10 flagged or not measured"
    pattern = f"gate .*{shown}.*big_yes .*{shown}.*big_never .*0 shown · 250 flagged"
    assert re.search(pattern, page.text["measurements"])
    assert "the function <b>big</b> with the hash" in page.text["settings"]
    assert "Charge(start=-5" in page.text["settings"]
    assert "Typical" in page.text["examples"]
    assert "measurements" not in report(result.drop_vars(["gate", "big_yes", "big_never"])).text


def test_a_report_says_what_is_doubtful(report, result, calibration):
    other = result.drop_vars("row").assign_attrs(rise=200, simulated=1, complete=0)
    other["channel"] = other["channel"].where(other["waveform"] >= 20, 9)
    page = report(other, calibration=calibration, peaks=[])
    assert re.search("Simulated data.*Incomplete.*no calibration 20", page.text["header"])
    assert "other settings (rise)" in page.text["calibration"]
    assert "Waveforms 0" in report(result.isel(waveform=[])).text["header"]


def test_examples_are_never_of_other_waveforms(report):
    np.save("run.npy", samples := noisy([record((1000, 500))]))
    result = nabviz.process("run.npy", SETTINGS)
    assert "Row 0 of run.npy" in report(result).text["examples"]
    np.save("run.npy", samples + 1)
    assert "not the waveform that was processed" in report(result).text["examples"]
    with pytest.raises(InputError, match="not the waveform that was processed"):
        report(result, waves="run.npy")
    np.save("run.npy", samples[:, 1:])
    assert "run.npy has changed" in report(result).text["examples"]
    Path("run.npy").unlink()
    assert "run.npy is no longer at" in report(result).text["examples"]
    assert "Typical" in report(result, waves=samples).text["examples"]


def test_names_stay_text_in_a_report(report):
    name = "<i>$$x$$ {{ 7 }} &amp; <!--.npy"
    np.save(name, noisy([record((1000, 500))]))
    title = "</title></script><i>$$x$$"
    page = report(nabviz.process([name], SETTINGS).assign_attrs(device=title), title=title)
    assert page.text["header"].startswith(f"{title} {title} ")
    assert all(name in page.text[section] for section in ("examples", "provenance"))
    assert "i" not in [tag for tag, _ in page.tags]
    assert "$$" not in json.dumps(page.json)


def test_a_report_does_not_grow_with_the_run(report, result):
    sizes, rng = [], np.random.default_rng(0)
    for count in 5_000, 50_000:
        long = result.drop_vars("row").isel(waveform=rng.integers(250, size=count))
        report(long.assign_attrs(inputs=["run.h5"] * count, input_sizes=[1] * count), peaks=[])
        sizes.append(Path("r.html").stat().st_size)
    assert sizes[1] < 1.005 * sizes[0] < 2e6


def test_a_report_refuses(report, result):
    Path("mine.html").write_text("mine")
    with pytest.raises(OutputError, match="exists"):
        nabviz.report(result, "mine.html")
    for options, message in (
        ({"peaks": [(1, 1)]}, "Each peak"),
        ({"peaks": [(1, 2)] * 31}, "at most 30"),
        ({"calibration": "cal.toml"}, "Calibration.load"),
    ):
        with pytest.raises(SettingsError, match=message):
            report(result, **options)
    with pytest.raises(InputError, match="no column of flags"):
        report(result.drop_vars("flags"))
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_without_bokeh_the_command_says_how_to_get_it():
    script = """import sys, nabviz.cli
assert "bokeh" not in sys.modules
sys.modules["bokeh"] = None
nabviz.cli.main(["report", "run.nc", "-o", "r.html"])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.fullmatch(r"nabviz: error: .*bokeh.*\[lab\].*\n", done.stderr)


def test_a_real_germanium_report(report, real, cli):
    assert cli("report", real / "hpge_th228.lh5", "--lines", "238.6 2614.5", "--peak", "575:591",
               "-o", "r.html") == (0, "")  # fmt: skip
    assert Page().centres == [pytest.approx(583.2, abs=1)]


# Commands and the tab


def test_the_commands(report, cli, source, calibration):
    nabviz.save_waveforms(source, "few.h5", SETTINGS)
    arguments = "--lines", "400 1000", "--per-channel", "--peak", "980:1020", "--title", "Mine"
    assert cli("report", "few.h5", *arguments, "-o", "r.html") == (0, "")
    page = Page()
    assert page.text["header"].startswith("Mine")
    assert page.centres == [pytest.approx(1000, abs=0.5)]
    assert ["Rise", "300 samples", "1.2 µs"] in page.rows["settings"]

    nabviz.process(source, SETTINGS, output="results")
    calibration.save("cal.toml")
    for command, name in ("report", "r.html"), ("export", "r.csv"):
        options = "--calibration", "cal.toml", "-o", name, "--overwrite"
        assert cli(command, "results", *options) == (0, "")
    assert len(Page().centres) == 2
    assert float(rows_in("r.csv")[1]["energy_kev"]) == pytest.approx(1000, abs=8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report absent.h5 -o run.h5", "must end in .html"),
        ("report absent.h5 -o mine.html", "exists"),
        ("report absent.h5 -o r.html --peak 5", "LOW:HIGH"),
        ("report absent.h5 -o r.html --lines Xx-1", "neither an energy"),
        ("report absent.h5 -o r.html --lines 5 --calibration c.toml", "not both"),
        ("report run.nc -o r.html --table singles", "--table is for waveforms"),
        ("report . -o r.html", "both results and waveform"),
        ("export run.nc -o run.nc --overwrite", "must end in .csv"),
        ("export run.h5 -o r.csv", "not a nabviz result"),
    ],
)
def test_the_commands_refuse_in_one_line(report, cli, arguments, message):
    shutil.copy(DATA / "result_v1.nc", "run.nc")
    shutil.copy(NAB, "run.h5")
    Path("mine.html").touch()
    status, error = cli(*arguments.split())
    assert (status, error.count("\n"), len(list(Path().iterdir()))) == (1, 1, 3)
    assert message in error


def test_the_share_tab_writes_the_format_that_the_name_asks_for(tune, source):
    parquet, uproot = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("uproot")
    tuner = tune(source, SETTINGS, device="cpu")
    tuner.tab("Share")
    for name, verb in ("r.parquet", "Export Parquet"), ("r.ROOT ", "Export ROOT"):
        tuner["share-csv"].value = name
        tuner[verb].click()
        assert tuner.text("share-caption").startswith("Wrote")
    wanted = nabviz.process(source, SETTINGS, device="cpu").energy
    np.testing.assert_array_equal(parquet.read_table("r.parquet")["energy"], wanted)
    with Path("r.ROOT").open("rb") as stream, uproot.open(stream) as file:
        np.testing.assert_array_equal(file["waveforms"]["energy"].array(library="np"), wanted)
    tuner["share-csv"].value = "r.xlsx"
    tuner["Export CSV"].click()
    assert "must end in .csv or .txt or .parquet or .root" in tuner.text("share-caption")


def test_the_share_tab(tune, source, monkeypatch):
    monkeypatch.setattr("nabviz.pipeline.preview._MOST_CPU_SAMPLES", 100 * 2500)
    monkeypatch.setattr("nabviz.pipeline.preview.READING_SECONDS", -1)
    tuner = tune(source, SETTINGS, device="cpu")
    tuner["channel"].value = 7
    tuner.tab("Fit")
    tuner.gesture("selectiongeometry", "fit_plot", 2470, 2530)
    tuner.tab("Share")
    scope = "the first 100 of 125 waveforms in channel 7"
    assert all(scope in tuner.text(f"share-{name}-about") for name in ("report", "csv"))
    tuner["share-most"].value = 10
    assert "50.0 kB" in tuner.text("share-waveforms-about")
    for name in "Write report", "Save waveforms", "Export CSV":
        tuner[name].click()
        assert tuner.text("share-caption").startswith("Wrote")
    page, few = Page("report.html"), nabviz.open("excerpt.h5")
    assert f"Of only {scope}" in page.text["header"]
    assert page.centres == pytest.approx([1000, 2500], abs=2)
    assert (few.headers["channel"].values.tolist(), few.settings) == (
        [7] * 10,
        tuner.tuner.settings,
    )
    assert len(rows_in("result.csv")) == 100

    tuner["Run"].click()
    tuner.settle()
    tuner["Export CSV"].click()
    assert "exists" in tuner.text("share-caption")
    tuner["share-overwrite"].value = True
    tuner["Export CSV"].click()
    assert "all 125 waveforms in channel 7" in tuner.text("share-caption")
    assert len(rows_in("result.csv")) == 125
