"""The `Calibration` class, which converts ADC to keV.

After the class come the functions that read a saved calibration, apply one to a result, and
describe one.
"""

import dataclasses
import html
import tomllib
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import tomli_w
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from nabviz.analysis.calibration.curves import Curve
from nabviz.analysis.calibration.shifts import (
    ANYWHERE,
)
from nabviz.analysis.inputs import (
    check_calibration,
    check_output,
    energies_of,
)
from nabviz.arrays import Array, Floats, Integers, is_device_array
from nabviz.errors import InputError, NabvizWarning, SettingsError, first_line
from nabviz.formats import Waveforms
from nabviz.formats.opening import open_quietly
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings import GAIN_FIELDS, MAX_FILE_BYTES, Settings, without_measurements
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
    """A conversion from ADC to keV, with one curve for all channels or one for each channel.

    A curve is keV = c₀ + c₁ ADC + c₂ ADC². Get a calibration from `calibrate` or
    `Calibration.load`, and call it to convert energies.

    Attributes
    ----------
    failed : dict
        For each channel that has no curve, the reason.
    settings : Settings or None
        The settings of the result that the calibration was made from. Using the calibration on a
        result whose filter has another gain gives a warning.
    unit : str
        The unit of the energies that the calibration was made from: "ADC" or a unit of voltage.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.analysis import calibrate
    >>> adc = np.random.default_rng(0).normal([2000, 4000], 4, (1000, 2)).ravel()
    >>> calibration = calibrate(adc, [500, 1000])
    >>> calibration([1000, 3000]).round().tolist()
    [250.0, 750.0]
    """

    #: The curves, in order of channel. If one curve serves all channels, its key is None.
    curves: Mapping[int | None, Curve]
    #: For each channel that has no curve, the reason.
    failed: Mapping[int, str] = dataclasses.field(default_factory=dict)
    #: The settings of the calibrated result. Other filters have other gains.
    settings: Settings | None = None
    #: The unit of the calibrated energies.
    unit: str = ADC

    def __post_init__(self) -> None:
        if self.settings:  # Measurements do not change the gain, and a template is large.
            object.__setattr__(self, "settings", without_measurements(self.settings))

    def __call__(self, energies: Any, channel: ArrayLike | None = None) -> Floats:
        """Convert energies from ADC to keV.

        Parameters
        ----------
        energies : float, array or result
            Energies in ADC. For a result, every waveform is converted, whether flagged or not.
        channel : int or array, optional
            One channel for all the energies, or one for each. It is needed if the calibration has a
            curve for each channel, unless `energies` is a result that has channels.

        Returns
        -------
        numpy.ndarray
            The energies in keV. They are NaN in a channel that has no curve.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> calibration = calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500)
        >>> round(float(calibration(1000)))
        250
        """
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
        """Convert energies from keV back to ADC.

        Parameters
        ----------
        kev : float or array
            Energies in keV.
        channel : int or array, optional
            One channel for all the energies, or one for each. It is needed if the calibration has a
            curve for each channel.

        Returns
        -------
        numpy.ndarray
            The energies in ADC. They are NaN in a channel that has no curve, and for an energy that
            a quadratic curve never reaches.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> calibration = calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500)
        >>> round(float(calibration.to_adc(250)))
        1000
        """
        energy, (offset, gain, bend) = self._with_coefficients(kev, channel)
        with np.errstate(invalid="ignore"):
            return 2 * (energy - offset) / (gain + np.sqrt(gain**2 + 4 * bend * (energy - offset)))

    def gain(self, channel: ArrayLike | None = None) -> Floats:
        """Return the linear coefficient c₁ of a curve.

        Parameters
        ----------
        channel : int or array, optional
            One channel or several. It is needed if the calibration has a curve for each channel.

        Returns
        -------
        numpy.ndarray
            The gain in keV per ADC. It is NaN for a channel that has no curve.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> calibration = calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500)
        >>> round(float(calibration.gain()), 3)
        0.25
        """
        return self._with_coefficients(0, channel)[1][1]

    @property
    def channels(self) -> tuple[int, ...]:
        """The channels that have a curve. The tuple is empty if one curve serves all channels.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> adc = np.random.default_rng(0).normal(2000, 4, 1000)
        >>> calibrate(adc, 500, channel=[3, 7] * 500).channels
        (3, 7)
        """
        return tuple(channel for channel in self.curves if channel is not None)

    @cached_property
    def lines(self) -> xr.Dataset:
        """A Dataset of the matched lines and their peaks, over the dimension `line`.

        `energy` is the keV that a line deposits, which is its emitted energy plus its `shift`.
        `residual` is the calibrated energy of the peak minus `energy`, in keV. The peak's `centre`,
        `centre_error` and `fwhm` are in ADC. `fwhm` and `counts` are rough; `fit_peak` measures
        them. A calibration by channel also has `channel`.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> calibration = calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500)
        >>> calibration.lines.centre.values.round().tolist()
        [2000.0]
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
        """Write the calibration to a TOML file that `Calibration.load` reads.

        Parameters
        ----------
        path : str or path
            The file to write. Its name must end in .toml.
        overwrite : bool
            If True, replace a file that already exists at `path`.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import calibrate
        >>> calibration = calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500)
        >>> calibration.save("calibration.toml")
        """
        check_output(path, overwrite, ".toml")
        with whole_file(path, overwrite) as draft:
            draft.write_text(self.as_toml(), encoding="utf-8")

    def as_toml(self) -> str:
        """Return the text that `save` writes."""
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
            The saved calibration. There is a warning if a curve puts zero ADC far from zero keV.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import Calibration, calibrate
        >>> calibrate(np.random.default_rng(0).normal(2000, 4, 1000), 500).save("saved.toml")
        >>> round(float(Calibration.load("saved.toml").gain()), 3)
        0.25
        """
        calibration = cls._read(path)
        if warning := large_offsets(calibration, ANYWHERE):
            warnings.warn(warning, NabvizWarning, stacklevel=2)
        return calibration

    @classmethod
    def _read(cls, path: PathLike, text: str = "") -> Self:
        """Do the work of `load` with no warning. `text` is the file's content, if it is known."""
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
        """Describe one channel's curve and how well it fits, or with no `channel`, all curves."""
        return self._in_own_unit(self._describe(channel))

    def _describe(self, channel: int | None) -> str:
        if channel is not None and channel in self.failed:
            return self.failed[channel]
        if channel is not None and channel in self.curves:
            return _describe_curve(self.curves[channel])
        if channel is not None and self.channels:
            return "no calibration"
        if len(self.curves) + len(self.failed) == 1:
            return _describe_curve(*self.curves.values())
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
        """Return headings and rows of text: a row for each curve, or for a sole curve's lines."""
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
        is_quadratic = any(c.coefficients[2] for c in self.curves.values())
        is_shifted = any(c.electron_shift for c in self.curves.values())
        head = [
            "Channel",
            *(["Shift (keV)"] if is_shifted else []),
            "Offset (keV)",
            "Gain (keV/ADC)",
            *(["Bend (keV/ADC²)"] if is_quadratic else []),
            "Lines",
            "Largest residual (keV)",
        ]
        return head, [
            [
                str(channel),
                *([f"{c.electron_shift:+z.2f}"] if is_shifted else []),
                f"{c.coefficients[0]:+z.3f}",
                f"{c.coefficients[1]:#.6g}",
                *([f"{c.coefficients[2]:+.3e}"] if is_quadratic else []),
                str(len(c.energy)),
                f"{np.abs(c.residual).max():.2f}",
            ]
            for channel, c in self.curves.items()
        ]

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


# Reading a saved calibration.


def calibration_in(waves: Waveforms) -> Calibration | None:
    """Return the calibration that was saved with an excerpt, or None if there is none."""
    text = waves.saved_calibration
    return Calibration._read(waves.tables[0].source, text) if text else None


def _text_of(file: Path) -> str:
    if file.is_file() and h5py.is_hdf5(file):
        text = open_quietly(file).saved_calibration
        if not text:
            raise ValueError("it is not an excerpt that was saved with one")
        return text
    if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
        raise ValueError(f"it must be a file of at most {MAX_FILE_BYTES >> 20} MB")
    return file.read_text(encoding="utf-8-sig")


def _read_curves(tables: Mapping[str, Any], version: int) -> dict[int | None, Curve]:
    if not tables or ("all" in tables and len(tables) > 1):
        raise ValueError('it needs one curve named "all", or one for each channel')
    curves: dict[int | None, Curve] = {}
    for key in sorted(tables, key=lambda key: key == "all" or int(key)):
        table = tables[key]
        if version == 1:  # Format version 1 had no shifts.
            table = {**table, "shift": np.zeros(np.shape(table["energy"]))}
        curve = Curve(*(np.array(table[name], float) for name in Curve._fields))
        shapes = [column.shape for column in curve]
        if shapes != [(3,)] + [(max(curve.energy.size, 1),)] * 6:
            raise ValueError(f"curve {key} needs three coefficients, and lists of one length")
        if not (np.isfinite(np.concatenate(curve)).all() and curve.coefficients[1] > 0):
            raise ValueError(f"curve {key} needs finite numbers and a gain above zero")
        curves[None if key == "all" else int(key)] = curve
    return curves


# Applying a calibration to a result.


def changed_since(calibration: Calibration, settings: Settings) -> str:
    """In words, which of the fields that set a filter's gain differ from those it was made with."""
    settings = without_measurements(settings)
    made_at = calibration.settings or settings
    differ = [name for name in GAIN_FIELDS if getattr(made_at, name) != getattr(settings, name)]
    return words(", ".join(differ))


def staleness(calibration: Calibration | None, result: xr.Dataset) -> str:
    """Return a warning if the result's filter has another gain than the calibrated one, or ""."""
    if calibration is None or calibration.settings is None or "rise" not in result.attrs:
        return ""
    differ = changed_since(calibration, Settings.from_result(result))
    return differ and f"The calibration was made at other settings ({differ}), so keV may be off."


def check_fresh(calibration: Calibration | None, result: xr.Dataset) -> None:
    """Refuse a calibration that cannot be used on `result`, and warn if the settings differ."""
    check_calibration(calibration, result)
    if warning := staleness(calibration, result):
        warnings.warn(warning, NabvizWarning, stacklevel=3)


def scaled(adc: NDArray[Any], calibration: Calibration | None, channel: Any) -> NDArray[Any]:
    """Convert to keV if there is a calibration. `channel` is None if the data has no channels."""
    if calibration is None:
        return adc
    return np.asarray(calibration(adc, channel if calibration.channels else None))


def scaled_where_held(
    energy: Array, calibration: Calibration, channels: Callable[[], Array]
) -> Array:
    """Convert float32 energies to keV on the device that holds them."""
    channel = channels()[: len(energy)] if calibration.channels else None
    if not is_device_array(energy):
        return np.asarray(calibration(energy, channel), np.float32)
    from nabviz.analysis.spectra_cuda import to_kev

    curves = np.array([curve.coefficients for curve in calibration.curves.values()], float)
    return to_kev(energy, channel, np.array(calibration.channels or [0], np.int64), curves)


def trusted_energies(result: xr.Dataset, calibration: Calibration | None) -> NDArray[Any]:
    """Return the energies, in keV if there is a calibration. Untrusted energies are NaN."""
    return scaled(energies_of(result), calibration, result.get("channel"))


def unit_of(data: xr.Dataset | Waveforms, calibration: Calibration | None = None) -> str:
    """Return "keV" if there is a calibration, and otherwise the unit of the data's samples."""
    if calibration is not None:
        return "keV"
    if isinstance(data, Waveforms):
        return data.unit
    amplitudes = (data[name] for name in ("energy", "pulse_energy", "noise") if name in data)
    return str(next((each.attrs.get("units", ADC) for each in amplitudes), ADC))


def channel_numbers(channel: Any) -> Integers:
    numbers = np.asarray(channel)
    is_whole = (
        numbers.dtype.kind == "f" and ((abs(numbers) < 2**53) & (numbers == numbers.round())).all()
    )
    if not (is_whole or numbers.dtype.kind in "iu"):
        raise InputError("Channels must be whole numbers")
    return numbers.astype(np.int64, copy=False)


# Describing a calibration.


def failures_of(failed: Mapping[int, str]) -> str:
    """Say which channels have no curve, and give the reason for the first of them."""
    if not failed:
        return ""
    first = next(iter(failed))
    which = f". In {first}" if len(failed) > 1 else ""
    return f"No calibration for {named_channels(list(failed))}{which}: {failed[first]}."


def large_offsets(calibration: Calibration, advice: str) -> str:
    """Return a warning if zero ADC is far from zero keV, with the shift that would explain it."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.has_large_offset}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    offsets = np.array([curve.coefficients[0] for curve in bad.values()])
    needed = np.array([curve.electron_shift for curve in bad.values()]) - offsets
    return (
        f"Zero {calibration.unit} reads {_kev_range(offsets)} keV{where}, so small energies such "
        "as a proton's will be wrong. If the lines are electrons that crossed a bias voltage, "
        f"their shift is about {_kev_range(needed)} keV; {advice}."
    )


def _kev_range(kev: Floats) -> str:
    """Write a range of keV as text, such as "30" or "−32 to −29"."""
    ends = (f"{end:z,.0f}".replace("-", "−") for end in (kev.min(), kev.max()))
    return " to ".join(dict.fromkeys(ends))


def _describe_curve(curve: Curve) -> str:
    (offset, gain, bend), count = curve.coefficients, len(curve.energy)
    formula = f"keV = {gain:.6g} × ADC"
    for value, term in ((offset, ""), (bend, " × ADC²")):
        formula += f" {'+' if value > 0 else '−'} {abs(value):.3g}{term}" if value else ""
    shift = _shifts_text([curve.electron_shift])
    if count <= np.count_nonzero(curve.coefficients):
        return f"{formula}, from {counted(count, 'line')}, with none to spare as a check{shift}"
    worst = rounded(np.abs(curve.residual).max(), 2)
    return f"{formula}, from {count} lines, largest residual {worst} keV{shift}"


def _shifts_text(shifts: list[float]) -> str:
    """Return the end of a description, which states the shifts that the curves were made with."""
    if not any(shifts):
        return ""
    texts = [f"{shift:+g}".replace("-", "−") if shift else "0" for shift in sorted(set(shifts))]
    amount = " or ".join(texts) if len(texts) < 3 else f"{texts[0]} to {texts[-1]}"
    return f"; electron lines shifted by {amount} keV"


def named_channels(channels: list[Any]) -> str:
    return (
        f"{'channels' if len(channels) > 1 else 'channel'} {some_of([str(c) for c in channels], 8)}"
    )
