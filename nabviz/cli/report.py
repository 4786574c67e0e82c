"""`nabviz report`, which writes an HTML report of a result or of waveform files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nabviz
from nabviz.cli.measure import Measure, with_measures
from nabviz.cli.terminal import Dtype, Format, Length, Overwrite, Period, Table, Tick, printable
from nabviz.errors import InputError, SettingsError

if TYPE_CHECKING:
    import xarray as xr


def report(
    inputs: Annotated[
        list[str], typer.Argument(help="A result (.nc, or a folder of them), or waveform files.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="An .html file.")],
    calibration: Annotated[Path | None, typer.Option(help="A calibration file.")] = None,
    lines: Annotated[
        str | None, typer.Option(help='Calibrate on these lines, as in Th-228 or "238.6 2614.5".')
    ] = None,
    per_channel: Annotated[
        bool, typer.Option("--per-channel", help="With --lines, calibrate each channel separately.")
    ] = False,
    shift: Annotated[
        list[str] | None,
        typer.Option(
            help="With --lines, keV to add to the electron lines, as in -31.6. Repeat it for each "
            "detector or channel, as in --shift upper=-31.6 --shift lower=-3.3.",
            metavar="[NAME=]KEV",
        ),
    ] = None,
    peak: Annotated[
        list[str] | None,
        typer.Option(
            help="A window to fit, in keV if calibrated. It may be repeated.", metavar="LOW:HIGH"
        ),
    ] = None,
    tail: Annotated[bool, typer.Option("--tail", help="Fit peaks with a low-side tail.")] = False,
    title: Annotated[
        str | None, typer.Option(help="The heading. By default it is the input's name.")
    ] = None,
    settings: Annotated[
        Path | None, typer.Option(help="A settings file, if the inputs are waveforms.")
    ] = None,
    measure: Measure = None,
    table: Table = None,
    format: Format = None,
    length: Length = None,
    dtype: Dtype = None,
    sample_period: Period = None,
    tick: Tick = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML file of spectra, fits and example traces that opens offline."""
    from nabviz.analysis import Calibration, calibrate
    from nabviz.analysis.calibration.calibration import calibration_in
    from nabviz.analysis.calibration.lines import lines_of
    from nabviz.analysis.calibration.shifts import parse_shift
    from nabviz.analysis.inputs import check_output
    from nabviz.ui import report as reports

    # Check every option first, so that a mistake is not found after a long run.
    check_output(output, overwrite, *reports.SUFFIXES)
    windows = reports.check_peaks([_window(text) for text in peak] if peak else None)
    kev = 0.0 if lines is None else parse_shift(_shift(shift or ["0"]), lines_of(lines))
    if calibration and lines:
        raise SettingsError("Give --calibration or --lines, not both")
    if per_channel and not lines:
        raise SettingsError("--per-channel needs --lines")
    if shift and not lines:
        raise SettingsError("--shift needs --lines; a saved calibration already holds its shift")
    curve = Calibration.load(calibration) if calibration else None

    options: dict[str, Any] = {
        "table": table, "format": format, "length": length, "dtype": dtype,
        "sample_period": sample_period, "tick": tick,
    }  # fmt: skip
    result, waves = _result_of(inputs, settings, measure, options, device)
    if lines:
        curve = calibrate(result, lines, channel=per_channel, shift=kev)
    elif curve is None and waves is not None:
        curve = calibration_in(waves)
    reports.report(
        result, output, waves=waves, calibration=curve, peaks=windows, tail=tail,
        title=title, overwrite=overwrite,
    )  # fmt: skip
    print(printable(f"Wrote {output}"))


def _shift(texts: list[str]) -> str | dict[str, str]:
    """Parse the --shift flags into the text of one number, or of one number for each name."""
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    named = dict(text.split("=") for text in texts if text.count("=") == 1)
    if len(named) < len(texts):
        raise SettingsError(
            "Give one --shift for all channels, or one for each detector or channel, "
            "as in --shift upper=-31.6 --shift lower=-3.3"
        )
    return named


def _window(text: str) -> tuple[float, float]:
    from nabviz.analysis.inputs import window_of

    try:
        return window_of("--peak", text.split(":"))
    except SettingsError:
        raise SettingsError(f"--peak must be LOW:HIGH, as in 235:242, not {text!r}") from None


def _result_of(
    inputs: list[str],
    settings: Path | None,
    measure: list[str] | None,
    options: dict[str, Any],
    device: str,
) -> tuple["xr.Dataset", "nabviz.Waveforms | None"]:
    """Load the result, or process the waveforms. Return the result and the waveforms, if any."""
    from nabviz.formats.paths import files_in, folders_in

    paths = [path for name in inputs for path in _files_of(name)]
    beside = [path for folder in folders_in(inputs) for path in files_in(folder, (".nc",))]
    kinds = {_is_result(path) for path in paths} | {True for path in beside if _is_result(path)}
    if len(kinds) > 1:
        raise InputError("These are both results and waveform files; name one kind, as in '*.nc'")
    if kinds == {True}:
        for name, value in ({"settings": settings, "measure": measure or None} | options).items():
            if value is not None:
                raise SettingsError(f"--{name.replace('_', '-')} is for waveforms, not a result")
        return nabviz.load(inputs), None
    waves = nabviz.open(inputs, **options)
    chosen = nabviz.Settings.load(settings) if settings else waves.settings
    chosen = with_measures(chosen or nabviz.Settings(), measure)
    print(printable(waves.describe()), flush=True)
    return nabviz.process(waves, chosen, device=device), waves


def _files_of(name: str) -> list[Path]:
    """List the files that `name` means. Text files beside a folder's results are left out."""
    from nabviz.formats.paths import TEXT_SUFFIXES, files_in, folders_in, paths_of

    for folder in folders_in(name):
        if all(path.suffix.lower() in TEXT_SUFFIXES for path in files_in(folder)):
            return files_in(folder, (".nc",)) or paths_of(name)
    return paths_of(name)


def _is_result(path: Path) -> bool:
    """Whether a file is a result. Its suffix does not tell, as NetCDF may also hold waveforms."""
    from nabviz.hdf5_files import open_hdf5

    if path.suffix.lower() != ".nc":
        return False
    try:
        with open_hdf5(path) as root:
            return "nabviz_version" in root.attrs and "raw" not in root
    except (OSError, KeyError, RuntimeError):
        return False
