"""From ADC to keV: making a calibration, using it, and keeping it."""

import dataclasses
import html
import tomllib
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import tomli_w
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from nabviz.analysis.curves import Curve, fit_curve
from nabviz.analysis.inputs import Energies, check_calibration, check_output, energies_of
from nabviz.analysis.lines import lines_of
from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError, InputError, NabvizWarning, SettingsError, first_line
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings import MAX_FILE_BYTES, Settings
from nabviz.wording import counted, some_of, words

FORMAT_VERSION = 1
MAX_CHANNELS = 10_000
_UNITS = {
    "energy": "keV", "centre": "ADC", "centre_error": "ADC", "fwhm": "ADC", "counts": "1",
    "residual": "keV",
}  # fmt: skip
_MOST_ROWS = 16
_SCALING = ("rise", "flat_top", "decay", "filter", "kernel", "pedestal", "pickoff", "channels")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """keV = c₀ + c₁ ADC + c₂ ADC², for all channels or for each. `calibrate` makes one."""

    #: By channel, in order; the only key is None where one curve serves all.
    curves: Mapping[int | None, Curve]
    #: For each channel that has no curve, why.
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)
    #: Those of the result that it was made from. Other filters have other gains.
    settings: Settings | None = None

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
        """The matched lines and their peaks. `residual` is calibrated less true energy."""
        curves = self.curves.values()
        columns = {
            name: ("line", np.concatenate([getattr(c, name) for c in curves]), {"units": unit})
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
            wanted, known = _whole_numbers(channel), np.array(self.channels)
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
        table: dict[str, Any] = {"format_version": FORMAT_VERSION}
        table["curves"] = {
            "all" if channel is None else str(channel): {
                name: column.tolist() for name, column in curve._asdict().items()
            }
            for channel, curve in self.curves.items()
        }
        if self.failed:
            table["failed"] = {str(channel): why for channel, why in self.failed.items()}
        if self.settings:
            table["settings"] = self.settings._plain()
        with whole_file(path, overwrite) as draft:
            draft.write_text(tomli_w.dumps(table), encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote."""
        file = user_path(path)
        try:
            if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
                raise ValueError(f"it must be a file of at most {MAX_FILE_BYTES >> 20} MB")
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            if table["format_version"] != FORMAT_VERSION:
                raise ValueError(f"format_version {table['format_version']!r} needs a newer nabviz")
            return cls(
                _read_curves(table["curves"]),
                {int(channel): str(why) for channel, why in table.get("failed", {}).items()},
                Settings(**table["settings"]) if "settings" in table else None,
            )
        except KeyError as error:
            why = f"it has no {error}"
        except (TypeError, AttributeError, UnicodeError):
            why = "it is not laid out as a calibration file"
        except (OSError, ValueError, OverflowError, RecursionError) as error:
            why = first_line(error)
        raise InputError(f"Cannot load a calibration from {file}: {why}")

    def describe(self, channel: int | None = None) -> str:
        """One curve's formula and how well it fits; or, with no channel, the range of all."""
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
            f"largest residual {np.abs(self.lines['residual'].to_numpy()).max():.2g} keV"
        )

    def __repr__(self) -> str:
        return f"<Calibration: {self.describe()}>"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and rows of text: of the lines if there is one curve, or else of the curves."""
        if len(self.curves) == 1:
            (c,) = self.curves.values()
            head = ["Line (keV)", "Centre (ADC)", "Rough FWHM (keV)", "Counts", "Residual (keV)"]
            lines = zip(c.energy, c.centre, c.fwhm * c.slope, c.counts, c.residual, strict=True)
            return head, [
                [f"{kev:,.2f}", f"{adc:#,.6g}", f"{fwhm:#.3g}", f"{counts:,.0f}", f"{miss:+z.2f}"]
                for kev, adc, fwhm, counts, miss in lines
            ]
        bent = any(c.coefficients[2] for c in self.curves.values())
        head = ["Channel", "Offset (keV)", "Gain (keV/ADC)", *["Bend (keV/ADC²)"] * bent, "Lines",
                "Largest residual (keV)"]  # fmt: skip
        return head, [
            [str(channel), f"{c.coefficients[0]:+z.3f}", f"{c.coefficients[1]:#.6g}",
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
            + html.escape(_failures(self.failed))
        )


def calibrate(
    energies: Energies, lines: Any, *, channel: ArrayLike | None = None, degree: int = 1
) -> Calibration:
    """Match `lines` to the peaks among `energies`, with no first guess, and fit keV to ADC.

    energies: an array in any unit, or a result, whose flagged waveforms are left out.
    lines: keV values and sources, as in [238.6, 2614.5], "Th-228" or "Bi-207, Sn-113; 661.7".
    channel: each energy's channel, or True for a result's own, to fit each channel apart.
    degree: 1 for a straight line, 2 for a quadratic. One line alone goes through the origin.

    Raises AnalysisError if the lines do not match, or match in more than one way. A channel for
    which that is so goes in `.failed`, with a warning, as long as another succeeds.
    """
    calibration = calibrate_quietly(energies, lines, channel, degree)
    if doubts := " ".join(doubts_of(calibration)):
        warnings.warn(doubts, NabvizWarning, stacklevel=2)
    return calibration


def calibrate_quietly(energies: Energies, lines: Any, channel: Any, degree: int) -> Calibration:
    """`calibrate` for a caller that shows the failures and the misfit itself."""
    known, values = lines_of(lines), energies_of(energies).astype(float)
    if not isinstance(degree, int | np.integer) or degree not in (1, 2):
        raise SettingsError(
            f"degree must be 1 for a straight line or 2 for a quadratic, not {degree!r}"
        )
    if degree == 2 and len(known) < 3:
        raise SettingsError(f"A quadratic needs three lines, not {len(known)}")
    is_result = isinstance(energies, xr.Dataset)
    settings = Settings.from_result(energies) if is_result and "rise" in energies.attrs else None
    if channel is None or channel is False:
        return Calibration({None: fit_curve(values, known, degree)}, {}, settings)
    if channel is True:
        if not is_result or "channel" not in energies:
            raise InputError("channel=True needs a result that has channels; give them as an array")
        channel = energies["channel"]

    numbers = _whole_numbers(channel)
    if numbers.shape != values.shape or not len(values):
        raise InputError(f"channel needs one value for each of the {len(values):,} energies")
    order = np.argsort(numbers)
    names, starts = np.unique(numbers[order], return_index=True)
    if len(names) > MAX_CHANNELS:
        raise InputError(f"channel has {len(names):,} values; the most is {MAX_CHANNELS:,}")
    curves: dict[int | None, Curve] = {}
    failed: dict[int, str] = {}
    parts = dict(zip(names.tolist(), np.split(values[order], starts[1:]), strict=True))
    for name, part in parts.items():
        try:
            curves[name] = fit_curve(part, known, degree)
        except AnalysisError as error:
            failed[name] = str(error)
    if not curves:
        name = max(parts, key=lambda name: len(parts[name]))
        raise AnalysisError(f"No channel can be calibrated. In channel {name}: {failed[name]}")
    return Calibration(curves, failed, settings)


def doubts_of(calibration: Calibration, channel: int | None = None) -> list[str]:
    """Sentences on channels that failed, or on `channel` alone if it did, and on a poor fit."""
    failed = calibration.failed
    if channel is not None and channel in failed:
        failed = {channel: failed[channel]}
    return list(filter(None, [_failures(failed), _misfit(calibration)]))


def _failures(failed: Mapping[int, str]) -> str:
    """Which channels have no curve, and the first one's reason."""
    if not failed:
        return ""
    first = next(iter(failed))
    which = f". In {first}" if len(failed) > 1 else ""
    return f"No calibration for {named_channels(list(failed))}{which}: {failed[first]}."


def _misfit(calibration: Calibration) -> str:
    """A sentence if a curve misses one of its lines by more than the peak's width."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.misses_a_line}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    advice = "check the lines" if next(iter(bad.values())).coefficients[2] else "try a quadratic"
    worst = max(np.abs(curve.residual).max() for curve in bad.values())
    return f"The curve misses a line by {worst:.3g} keV{where}; {advice}."


def changed_since(calibration: Calibration, settings: Settings) -> str:
    """In words, which of the fields that set a filter's gain differ from those it was made with."""
    made_at = calibration.settings or settings
    differ = [name for name in _SCALING if getattr(made_at, name) != getattr(settings, name)]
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


def unit_of(calibration: Calibration | None) -> str:
    return "ADC" if calibration is None else "keV"


def named_channels(channels: list[Any]) -> str:
    return f"channel{'s' * (len(channels) > 1)} {some_of([str(c) for c in channels], 8)}"


def _described(curve: Curve) -> str:
    (offset, gain, bend), count = curve.coefficients, len(curve.energy)
    formula = f"keV = {gain:.6g} × ADC"
    for value, term in ((offset, ""), (bend, " × ADC²")):
        formula += f" {'+' if value > 0 else '−'} {abs(value):.3g}{term}" if value else ""
    if count <= np.count_nonzero(curve.coefficients):
        return f"{formula}, from {counted(count, 'line')}, with none to spare as a check"
    return f"{formula}, from {count} lines, largest residual {np.abs(curve.residual).max():.2g} keV"


def _whole_numbers(channel: Any) -> Integers:
    numbers = np.asarray(channel)
    is_whole = (
        numbers.dtype.kind == "f" and ((abs(numbers) < 2**53) & (numbers == numbers.round())).all()
    )
    if not (is_whole or numbers.dtype.kind in "iu"):
        raise InputError("Channels must be whole numbers")
    return numbers.astype(np.int64, copy=False)


def _read_curves(tables: Mapping[str, Any]) -> dict[int | None, Curve]:
    if not tables or ("all" in tables and len(tables) > 1):
        raise ValueError('it needs one curve named "all", or one for each channel')
    curves: dict[int | None, Curve] = {}
    for key in sorted(tables, key=lambda key: key == "all" or int(key)):
        curve = Curve(*(np.array(tables[key][name], float) for name in Curve._fields))
        shapes = [column.shape for column in curve]
        if shapes != [(3,)] + [(max(curve.energy.size, 1),)] * 5:
            raise ValueError(f"curve {key} needs three coefficients, and lists of one length")
        if not (np.isfinite(np.concatenate(curve)).all() and curve.coefficients[1] > 0):
            raise ValueError(f"curve {key} needs finite numbers and a gain above zero")
        curves[None if key == "all" else int(key)] = curve
    return curves
