"""From ADC to keV: using a calibration, and keeping it."""

import dataclasses
import html
import tomllib
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import tomli_w
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from nabviz.analysis.calibration.curves import Curve, fit_curve
from nabviz.analysis.calibration.lines import Line, lines_of
from nabviz.analysis.calibration.shifts import (
    ANYWHERE,
    IN_PYTHON,
    Advice,
    Shift,
    parse_shift,
    shifted,
    shifts_by_channel,
)
from nabviz.analysis.inputs import (
    Energies,
    check_calibration,
    check_output,
    check_some_energy,
    energies_of,
)
from nabviz.analysis.peaks.search import find_peaks
from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError, InputError, NabvizWarning, SettingsError, first_line
from nabviz.formats import Waveforms
from nabviz.formats.opening import open_quietly
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings import GAIN_FIELDS, MAX_FILE_BYTES, Settings
from nabviz.units import ADC, voltage_unit
from nabviz.wording import counted, rounded, some_of, words

FORMAT_VERSION = 2
_UNITS = {
    "energy": "keV", "centre": "ADC", "centre_error": "ADC", "fwhm": "ADC", "counts": "1",
    "residual": "keV", "shift": "keV",
}  # fmt: skip
_MOST_ROWS = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """keV = c₀ + c₁ ADC + c₂ ADC², for all channels or for each. `calibrate` makes one."""

    #: By channel, in order; the only key is None where one curve serves all.
    curves: Mapping[int | None, Curve]
    #: For each channel that has no curve, why.
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)
    #: Those of the result that it was made from. Other filters have other gains.
    settings: Settings | None = None
    #: Of the energies that it was made from.
    unit: str = ADC

    def __call__(self, energies: Any, channel: ArrayLike | None = None) -> Floats:
        """keV for energies in ADC, or for a result's, flagged or not. NaN with no curve."""
        if isinstance(energies, xr.Dataset):
            if "energy" not in energies:
                raise InputError("This Dataset is not a nabviz result: it has no energy")
            check_fresh(self, energies)
            channel = energies.get("channel") if channel is None else channel
            energies = energies["energy"]
        adc, (offset, gain, bend) = self._with_coefficients(energies, channel)
        with np.errstate(invalid="ignore"):
            return offset + adc * (gain + bend * adc)

    def to_adc(self, kev: ArrayLike, channel: ArrayLike | None = None) -> Floats:
        """The inverse. NaN for an energy that a quadratic never reaches."""
        energy, (offset, gain, bend) = self._with_coefficients(kev, channel)
        with np.errstate(invalid="ignore"):
            return 2 * (energy - offset) / (gain + np.sqrt(gain**2 + 4 * bend * (energy - offset)))

    def gain(self, channel: ArrayLike | None = None) -> Floats:
        """c₁, in keV per ADC."""
        return self._with_coefficients(0, channel)[1][1]

    @property
    def channels(self) -> tuple[int, ...]:
        """Those that have a curve; none where one curve serves all."""
        return tuple(channel for channel in self.curves if channel is not None)

    @cached_property
    def lines(self) -> xr.Dataset:
        """The matched lines and their peaks.

        `energy` is what a line deposits: its emitted energy plus its `shift`, in keV. `residual` is
        the calibrated energy of the peak less `energy`.
        """
        curves = self.curves.values()
        columns = {
            name: (
                "line",
                np.concatenate([getattr(c, name) for c in curves]),
                {"units": self._in_own_unit(unit)},
            )
            for name, unit in _UNITS.items()
        }
        if self.channels:
            channel = np.repeat(self.channels, [len(c.energy) for c in curves])
            columns = {"channel": ("line", channel, {}), **columns}
        return xr.Dataset(columns)

    def _with_coefficients(self, values: Any, channel: Any) -> tuple[Floats, list[Floats]]:
        table = np.array([*(c.coefficients for c in self.curves.values()), [np.nan] * 3])
        if channel is None and len(self.curves) + len(self.failed) > 1:
            raise SettingsError("This calibration has a curve for each channel, so give channel=")
        row: Any = np.zeros(np.shape(channel), np.intp)
        if channel is not None and self.channels:
            wanted, known = channel_numbers(channel), np.array(self.channels)
            row = np.searchsorted(known, wanted).clip(max=len(known) - 1)
            row = np.where(known[row] == wanted, row, -1)
        try:
            values = np.ma.filled(np.asanyarray(values, float), np.nan)
            np.broadcast_shapes(values.shape, row.shape)
        except (TypeError, ValueError):
            raise InputError("Give numbers, with one channel for all or one for each") from None
        return values, [column[row] for column in table.T]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a TOML file that `Calibration.load` reads."""
        check_output(path, overwrite, ".toml")
        with whole_file(path, overwrite) as draft:
            draft.write_text(self.as_toml(), encoding="utf-8")

    def as_toml(self) -> str:
        table: dict[str, Any] = {"format_version": FORMAT_VERSION}
        table["curves"] = {
            "all" if channel is None else str(channel): {
                name: column.tolist() for name, column in curve._asdict().items()
            }
            for channel, curve in self.curves.items()
        }
        if self.unit != ADC:
            table["unit"] = self.unit
        if self.failed:
            table["failed"] = {str(channel): why for channel, why in self.failed.items()}
        if self.settings:
            table["settings"] = self.settings._plain()
        return tomli_w.dumps(table)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote, in this or an earlier version of nabviz.

        Parameters
        ----------
        path : str or path
            The TOML file, or an excerpt that was saved with a calibration.

        Returns
        -------
        Calibration
            It comes with a warning if a curve puts zero ADC far from zero keV.
        """
        calibration = cls._read(path)
        if doubt := large_offsets(calibration, ANYWHERE):
            warnings.warn(doubt, NabvizWarning, stacklevel=2)
        return calibration

    @classmethod
    def _read(cls, path: PathLike, text: str = "") -> Self:
        """`load` for a caller that shows the warning itself, and may have the file's `text`."""
        file = user_path(path)
        try:
            table = tomllib.loads(text or _text_of(file))
            if table["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"format_version {table['format_version']!r} needs a newer nabviz")
            return cls(
                _read_curves(table["curves"], table["format_version"]),
                {int(channel): str(why) for channel, why in table.get("failed", {}).items()},
                Settings(**table["settings"]) if "settings" in table else None,
                voltage_unit(table.get("unit", "")) or ADC,
            )
        except KeyError as error:
            why = f"it has no {error}"
        except (TypeError, AttributeError, UnicodeError):
            why = "it is not laid out as a calibration file"
        except (OSError, ValueError, OverflowError, RecursionError) as error:
            why = first_line(error)
        raise InputError(f"Cannot load a calibration from {file}: {why}")

    def _in_own_unit(self, text: str) -> str:
        return text.replace(ADC, self.unit)

    def describe(self, channel: int | None = None) -> str:
        """One curve's formula and how well it fits; or, with no channel, the range of all."""
        return self._in_own_unit(self._describe(channel))

    def _describe(self, channel: int | None) -> str:
        if channel is not None and channel in self.failed:
            return self.failed[channel]
        if channel is not None and channel in self.curves:
            return _described(self.curves[channel])
        if channel is not None and self.channels:
            return "no calibration"
        if len(self.curves) + len(self.failed) == 1:
            return _described(*self.curves.values())
        gains = self.gain(self.channels)
        return (
            f"{len(gains)} of {len(gains) + len(self.failed)} channels, "
            f"{gains.min():.5g} to {gains.max():.5g} keV per ADC, "
            f"largest residual {rounded(np.abs(self.lines['residual'].to_numpy()).max(), 2)} keV"
            + _shifts_text([curve.electron_shift for curve in self.curves.values()])
        )

    def __repr__(self) -> str:
        return f"<Calibration: {self.describe()}>"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and rows of text: of the lines if there is one curve, or else of the curves."""
        head, rows = self._table()
        return list(map(self._in_own_unit, head)), rows

    def _table(self) -> tuple[list[str], list[list[str]]]:
        if len(self.curves) == 1:
            (c,) = self.curves.values()
            head = ["Line (keV)", "Centre (ADC)", "Rough FWHM (keV)", "Counts", "Residual (keV)"]
            lines = zip(c.energy, c.centre, c.fwhm * c.slope, c.counts, c.residual, strict=True)
            rows = [
                [f"{kev:,.2f}", f"{adc:#,.6g}", f"{fwhm:#.3g}", f"{counts:,.0f}", f"{miss:+z.2f}"]
                for kev, adc, fwhm, counts, miss in lines
            ]
            if not c.electron_shift:
                return head, rows
            return ["Emitted (keV)", "Shift (keV)", "Deposited (keV)", *head[1:]], [
                [f"{kev - shift:,.2f}", f"{shift:+z.2f}", *row]
                for kev, shift, row in zip(c.energy, c.shift, rows, strict=True)
            ]
        bent = any(c.coefficients[2] for c in self.curves.values())
        shifted = any(c.electron_shift for c in self.curves.values())
        head = ["Channel", *["Shift (keV)"] * shifted, "Offset (keV)", "Gain (keV/ADC)",
                *["Bend (keV/ADC²)"] * bent, "Lines", "Largest residual (keV)"]  # fmt: skip
        return head, [
            [str(channel), *[f"{c.electron_shift:+z.2f}"] * shifted,
             f"{c.coefficients[0]:+z.3f}", f"{c.coefficients[1]:#.6g}",
             *[f"{c.coefficients[2]:+.3e}"] * bent, str(len(c.energy)),
             f"{np.abs(c.residual).max():.2f}"]
            for channel, c in self.curves.items()
        ]  # fmt: skip

    def _repr_html_(self) -> str:
        head, rows = self.table()
        if len(rows) > _MOST_ROWS:
            rows = [*rows[: _MOST_ROWS - 2], ["…"] * len(head), rows[-1]]
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        return (
            f"<b>Calibration</b>: {html.escape(self.describe())}<table style='margin-left:0'>"
            f"<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{body}</tbody></table>"
            + html.escape(failures_of(self.failed))
        )


def _text_of(file: Path) -> str:
    if file.is_file() and h5py.is_hdf5(file):
        if not (text := open_quietly(file).saved_calibration):
            raise ValueError("it is not an excerpt that was saved with one")
        return text
    if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
        raise ValueError(f"it must be a file of at most {MAX_FILE_BYTES >> 20} MB")
    return file.read_text(encoding="utf-8-sig")


def calibration_in(waves: Waveforms) -> Calibration | None:
    """The calibration that was saved with an excerpt, or None."""
    text = waves.saved_calibration
    return Calibration._read(waves.tables[0].source, text) if text else None


def failures_of(failed: Mapping[int, str]) -> str:
    """Which channels have no curve, and the first one's reason."""
    if not failed:
        return ""
    first = next(iter(failed))
    which = f". In {first}" if len(failed) > 1 else ""
    return f"No calibration for {named_channels(list(failed))}{which}: {failed[first]}."


def large_offsets(calibration: Calibration, advice: Advice) -> str:
    """Sentences if a curve puts zero ADC far from zero keV, with the shift that explains it."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.has_large_offset}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    offsets = np.array([curve.coefficients[0] for curve in bad.values()])
    needed = np.array([curve.electron_shift for curve in bad.values()]) - offsets
    return (
        f"Zero {calibration.unit} reads {_span(offsets)} keV{where}, so small energies such as a "
        "proton's will be wrong. If the lines are electrons that crossed a bias voltage, "
        f"their shift is about {_span(needed)} keV; {advice.shift}."
    )


def _span(kev: Floats) -> str:
    """Text such as "30" or "−32 to −29"."""
    ends = (f"{end:z,.0f}".replace("-", "−") for end in (kev.min(), kev.max()))
    return " to ".join(dict.fromkeys(ends))


def _shifts_text(shifts: list[float]) -> str:
    """The end of a description, for curves that were made with these shifts."""
    if not any(shifts):
        return ""
    texts = [f"{shift:+g}".replace("-", "−") if shift else "0" for shift in sorted(set(shifts))]
    amount = " or ".join(texts) if len(texts) < 3 else f"{texts[0]} to {texts[-1]}"
    return f"; electron lines shifted by {amount} keV"


def changed_since(calibration: Calibration, settings: Settings) -> str:
    """In words, which of the fields that set a filter's gain differ from those it was made with."""
    made_at = calibration.settings or settings
    differ = [name for name in GAIN_FIELDS if getattr(made_at, name) != getattr(settings, name)]
    return words(", ".join(differ))


def staleness(calibration: Calibration | None, result: xr.Dataset) -> str:
    """A sentence if the result's filter has another gain than the one that was calibrated."""
    if calibration is None or calibration.settings is None or "rise" not in result.attrs:
        return ""
    differ = changed_since(calibration, Settings.from_result(result))
    return differ and f"The calibration was made at other settings ({differ}), so keV may be off."


def check_fresh(calibration: Calibration | None, result: xr.Dataset) -> None:
    """Refuse a calibration that cannot serve `result`, and warn of one that is stale."""
    check_calibration(calibration, result)
    if doubt := staleness(calibration, result):
        warnings.warn(doubt, NabvizWarning, stacklevel=3)


def scaled(adc: NDArray[Any], calibration: Calibration | None, channel: Any) -> NDArray[Any]:
    """In keV if there is a calibration. `channel` is a header, or None if there is none."""
    if calibration is None:
        return adc
    return np.asarray(calibration(adc, channel if calibration.channels else None))


def trusted_energies(result: xr.Dataset, calibration: Calibration | None) -> NDArray[Any]:
    """In keV if there is a calibration, with NaN for those that the flags distrust."""
    return scaled(energies_of(result), calibration, result.get("channel"))


def unit_of(data: xr.Dataset | Waveforms, calibration: Calibration | None = None) -> str:
    """keV with a calibration, and otherwise the unit of the samples behind `data`."""
    if calibration is not None:
        return "keV"
    if isinstance(data, Waveforms):
        return data.unit
    amplitudes = (data[name] for name in ("energy", "pulse_energy", "noise") if name in data)
    return str(next((each.attrs.get("units", ADC) for each in amplitudes), ADC))


def named_channels(channels: list[Any]) -> str:
    return f"channel{'s' * (len(channels) > 1)} {some_of([str(c) for c in channels], 8)}"


def _described(curve: Curve) -> str:
    (offset, gain, bend), count = curve.coefficients, len(curve.energy)
    formula = f"keV = {gain:.6g} × ADC"
    for value, term in ((offset, ""), (bend, " × ADC²")):
        formula += f" {'+' if value > 0 else '−'} {abs(value):.3g}{term}" if value else ""
    shift = _shifts_text([curve.electron_shift])
    if count <= np.count_nonzero(curve.coefficients):
        return f"{formula}, from {counted(count, 'line')}, with none to spare as a check{shift}"
    worst = rounded(np.abs(curve.residual).max(), 2)
    return f"{formula}, from {count} lines, largest residual {worst} keV{shift}"


def channel_numbers(channel: Any) -> Integers:
    numbers = np.asarray(channel)
    is_whole = (
        numbers.dtype.kind == "f" and ((abs(numbers) < 2**53) & (numbers == numbers.round())).all()
    )
    if not (is_whole or numbers.dtype.kind in "iu"):
        raise InputError("Channels must be whole numbers")
    return numbers.astype(np.int64, copy=False)


def _read_curves(tables: Mapping[str, Any], version: int) -> dict[int | None, Curve]:
    if not tables or ("all" in tables and len(tables) > 1):
        raise ValueError('it needs one curve named "all", or one for each channel')
    curves: dict[int | None, Curve] = {}
    for key in sorted(tables, key=lambda key: key == "all" or int(key)):
        table = tables[key]
        if version == 1:  # No line could be shifted.
            table = {**table, "shift": np.zeros(np.shape(table["energy"]))}
        curve = Curve(*(np.array(table[name], float) for name in Curve._fields))
        shapes = [column.shape for column in curve]
        if shapes != [(3,)] + [(max(curve.energy.size, 1),)] * 6:
            raise ValueError(f"curve {key} needs three coefficients, and lists of one length")
        if not (np.isfinite(np.concatenate(curve)).all() and curve.coefficients[1] > 0):
            raise ValueError(f"curve {key} needs finite numbers and a gain above zero")
        curves[None if key == "all" else int(key)] = curve
    return curves


MAX_CHANNELS = 10_000
_UNKNOWN_DETECTOR = (
    "The pixel map does not tell its detector, so its shift is unknown; "
    "give one shift for all channels, or one for each channel"
)


def calibrate(
    energies: Energies,
    lines: Any,
    *,
    channel: ArrayLike | None = None,
    degree: int = 1,
    shift: Shift = 0.0,
) -> Calibration:
    """Match `lines` to the peaks among `energies`, with no first guess, and fit keV to ADC.

    Parameters
    ----------
    energies : array or result
        An array in any unit, or a result, whose flagged waveforms are left out.
    lines : str, float or list
        keV values and sources, as in [238.6, 2614.5], "Th-228" or "Bi-207, Sn-113; 661.7".
    channel : array or True, optional
        Each energy's channel, or True for a result's own, to fit each channel apart.
    degree : int
        1 for a straight line, 2 for a quadratic. One line alone goes through the origin.
    shift : float or dict
        The keV to add to the electron lines, which is negative where a bias voltage slows the
        electrons. Give one number, or a dict by channel, or {"upper": -31.6, "lower": -3.3} for
        Nab's detectors. Energies that are given as numbers count as electrons. A source's photons
        are not shifted.

    Returns
    -------
    Calibration
        It gives the keV that are deposited in the detector. A channel that cannot be calibrated
        goes in its `failed`, with a warning, as long as another channel succeeds. There is also a
        warning if a curve misses a line, or puts zero ADC far from zero keV.

    Raises
    ------
    AnalysisError
        If the lines do not match the peaks, or match in more than one way.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.analysis import calibrate
    >>> adc = np.random.default_rng(0).normal([1350, 2832, 3049], 4, (1000, 3)).ravel()
    >>> calibration = calibrate(adc, "Bi-207", shift=-31.6)
    >>> round(float(calibration(60)))
    20
    """
    calibration = calibrate_quietly(energies, lines, channel, degree, shift, IN_PYTHON)
    if doubts := " ".join(doubts_of(calibration, IN_PYTHON)):
        warnings.warn(doubts, NabvizWarning, stacklevel=2)
    return calibration


def calibrate_quietly(
    energies: Energies, lines: Any, channel: Any, degree: int, shift: Any, advice: Advice
) -> Calibration:
    """`calibrate` for a caller that shows `doubts_of` itself."""
    known, values = lines_of(lines), energies_of(energies).astype(float)
    shift = parse_shift(0.0 if shift is None else shift, known)
    if not isinstance(degree, int | np.integer) or degree not in (1, 2):
        raise SettingsError(
            f"degree must be 1 for a straight line or 2 for a quadratic, not {degree!r}"
        )
    if degree == 2 and len(known) < 3:
        raise SettingsError(f"A quadratic needs three lines, not {len(known)}")
    check_some_energy(values)
    headers = energies if isinstance(energies, xr.Dataset) else xr.Dataset()
    settings = Settings.from_result(headers) if "rise" in headers.attrs else None
    unit = unit_of(headers)
    if channel is None or channel is False:
        kev = _common_shift(shift, headers, advice)
        try:
            curve = fit_curve(values, shifted(known, kev), degree)
        except AnalysisError as error:
            hint = _bias_hint(values, known, kev, advice)
            raise AnalysisError(f"{error}{hint}".replace(ADC, unit)) from None
        return Calibration({None: curve}, {}, settings, unit)
    if channel is True:
        if "channel" not in headers:
            raise InputError("channel=True needs a result that has channels; give them as an array")
        channel = headers["channel"]

    numbers = channel_numbers(channel)
    if not len(values):
        raise InputError("There are no energies to calibrate")
    if numbers.shape != values.shape:
        raise InputError(f"channel needs one value for each of the {len(values):,} energies")
    order = np.argsort(numbers)
    names, starts = np.unique(numbers[order], return_index=True)
    if len(names) > MAX_CHANNELS:
        raise InputError(f"channel has {len(names):,} values; the most is {MAX_CHANNELS:,}")
    shifts = shifts_by_channel(shift, numbers, headers.get("pixel"))
    curves: dict[int | None, Curve] = {}
    failed: dict[int, str] = {}
    parts = dict(zip(names.tolist(), np.split(values[order], starts[1:]), strict=True))
    for name, part in parts.items():
        try:
            if (own := shifts[name]) is None:
                raise AnalysisError(_UNKNOWN_DETECTOR)
            curves[name] = fit_curve(part, shifted(known, own), degree)
        except AnalysisError as error:
            failed[name] = str(error).replace(ADC, unit)
    if not curves:
        name = max(parts, key=lambda name: len(parts[name]))
        hint = _bias_hint(parts[name], known, shifts[name], advice)
        raise AnalysisError(
            f"No channel can be calibrated. In channel {name}: {failed[name]}{hint}"
        )
    return Calibration(curves, failed, settings, unit)


def _common_shift(shift: Shift, headers: xr.Dataset, advice: Advice) -> float:
    """The shift of a curve that serves all channels, which must therefore agree on it."""
    if not isinstance(shift, Mapping):
        return shift
    if "channel" not in headers:
        raise InputError(
            "A shift for each channel or detector needs the energies' channels, and there are "
            "none; give one shift for all"
        )
    shifts = shifts_by_channel(shift, channel_numbers(headers["channel"]), headers.get("pixel"))
    if unknown := [name for name, kev in shifts.items() if kev is None]:
        raise SettingsError(
            f"The pixel map does not tell the detector of {named_channels(unknown)}; "
            f"give one shift for all, or {advice.each_channel}"
        )
    if len(set(shifts.values())) > 1:
        raise SettingsError(
            "These channels have different shifts, so their lines lie apart and one curve cannot "
            f"be fitted to them all; {advice.each_channel}"
        )
    return next(iter(shifts.values()), None) or 0.0


def _bias_hint(values: Floats, lines: list[Line], kev: float | None, advice: Advice) -> str:
    """A sentence to follow a failure, if a missing shift could be its cause."""
    has_electrons = any(line.source and line.takes_shift for line in lines)
    if kev != 0 or not has_electrons or len(find_peaks(values).centre) < 2:
        return ""
    return f". Electrons that crossed a bias voltage need their shift in keV; {advice.shift}"


def doubts_of(calibration: Calibration, advice: Advice, channel: int | None = None) -> list[str]:
    """Sentences on channels that failed, or on `channel` alone if it did, and on poor curves."""
    failed = calibration.failed
    if channel is not None and channel in failed:
        failed = {channel: failed[channel]}
    doubts = failures_of(failed), _misfit(calibration), large_offsets(calibration, advice)
    return list(filter(None, doubts))


def _misfit(calibration: Calibration) -> str:
    """A sentence if a curve misses one of its lines by more than the peak's width."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.misses_a_line}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    advice = "check the lines" if next(iter(bad.values())).coefficients[2] else "try a quadratic"
    worst = max(np.abs(curve.residual).max() for curve in bad.values())
    return f"The curve misses a line by {worst:.3g} keV{where}; {advice}."
