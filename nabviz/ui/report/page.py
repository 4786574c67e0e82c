"""The function `report`, which collects the parts of the page and fills the template."""

from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from bokeh.resources import Resources
from numpy.typing import NDArray

from nabviz import formats
from nabviz.analysis.calibration.calibration import (
    Calibration,
    large_offsets,
    trusted_energies,
    unit_of,
)
from nabviz.analysis.calibration.shifts import ANYWHERE
from nabviz.analysis.inputs import (
    Window,
    check_calibration,
    check_output,
    check_result,
    window_of,
)
from nabviz.errors import SettingsError
from nabviz.filters.flags import Flag
from nabviz.formats import Source
from nabviz.saving import PathLike, whole_file
from nabviz.settings import Settings
from nabviz.ui.plots.style import ADJUSTMENTS
from nabviz.ui.report import facts, lines, measured
from nabviz.ui.report.examples import examples
from nabviz.ui.report.spectra import spectra

SUFFIXES = ".html", ".htm"


def report(
    result: xr.Dataset,
    output: PathLike,
    *,
    waves: Source = None,
    calibration: Calibration | None = None,
    peaks: Iterable[Window] | None = None,
    tail: bool = False,
    title: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML file that shows a result. It opens offline, and its figures can be zoomed.

    Parameters
    ----------
    result : xarray.Dataset
        A result from `nabviz.process` or `nabviz.load`.
    output : path
        The file to write. Its name must end in ".html" or ".htm".
    waves : Waveforms, path or array, optional
        The waveforms that the result was made from, for the example traces. By default they are
        read from the result's input files.
    calibration : Calibration, optional
        If given, energies are in keV, and the report also shows the calibration's residuals.
    peaks : list of (low, high), optional
        Up to 30 energy windows to fit, such as `[(235, 242)]`. They are in keV if there is a
        calibration, and otherwise in ADC counts. By default the calibration's lines are fitted, or
        the strongest peaks if there is no calibration.
    tail : bool, default False
        If True, fit each peak with a low-side tail, as `fit_peak` does.
    title : str, optional
        The title of the page. The default is made from the names of the inputs.
    overwrite : bool, default False
        If True, replace `output` if it already exists.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 20, length=2500)
    >>> result = nabviz.process(waves, device="cpu")
    >>> nabviz.report(result, "report.html", waves=waves, title="Simulated source")
    """
    target, windows = check_output(output, overwrite, *SUFFIXES), check_peaks(peaks)
    check_result(result, "waveform", "energy", "flags", "noise", "baseline", "pulse_count")
    check_calibration(calibration, result)
    settings = Settings.from_result(result)
    energy, unit = trusted_energies(result, calibration), unit_of(result, calibration)
    if calibration is not None and windows is None:
        windows = lines.windows_of(calibration)
    shown = examples(result, None if waves is None else formats.open(waves), calibration)
    fits = lines.fits(energy, unit, windows, tail)
    offsets = calibration and large_offsets(calibration, ANYWHERE)
    page = _template().render(
        title=title or facts.default_title(result),
        cautions=[*facts.cautions(result), *filter(None, [offsets])],
        summary=_summary(result, energy, calibration is not None),
        spectrum=spectra(result, energy, unit, fits["windows"]),
        fits=fits,
        calibration=calibration and lines.residuals(calibration, result),
        measured=measured.cards(result),
        examples=shown,
        settings=facts.settings_tables(
            settings, result.attrs.get("sample_period"), unit_of(result)
        ),
        flags=facts.flag_table(result),
        provenance=facts.provenance(result),
        bokeh=Resources("inline", components=["bokeh"], log_level="error").render_js(),
        script=ADJUSTMENTS + _text_of("page.js"),
    )
    with whole_file(target, overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def check_peaks(peaks: Any) -> list[Window] | None:
    if peaks is None:
        return None
    if isinstance(peaks, str) or not isinstance(peaks, Iterable):
        raise SettingsError("peaks must be a list of windows, as in [(235, 242)]")
    pairs = list(islice(peaks, lines.MAX_PEAKS + 1))
    if len(pairs) > lines.MAX_PEAKS:
        raise SettingsError(f"A report fits at most {lines.MAX_PEAKS} peaks")
    is_one = len(pairs) == 2 and all(np.isscalar(end) for end in pairs)
    return [window_of("Each peak", pair) for pair in ([pairs] if is_one else pairs)]


def _summary(result: xr.Dataset, energy: NDArray[Any], calibrated: bool) -> dict[str, str]:
    """Where every waveform went: the last three numbers add up to the first."""
    total, kept = len(energy), np.count_nonzero(np.isfinite(energy))
    flagged = np.count_nonzero(result["flags"].to_numpy() & int(Flag.UNTRUSTED))
    summary = {"Waveforms": f"{total:,}", "In the spectrum": f"{kept:,}"}
    share = f" ({flagged / total:.1%})" if flagged else ""
    summary["Removed by flags"] = f"{flagged:,}{share}"
    if rest := total - kept - flagged:
        summary["No energy or no calibration" if calibrated else "No energy"] = f"{rest:,}"
    return summary


def _text_of(name: str) -> str:
    return files("nabviz.ui.report").joinpath(name).read_text(encoding="utf-8")


def _template() -> jinja2.Template:
    """Load the template. It escapes every value, as HTML or with `tojson` inside a script."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_text_of("page.html"))
