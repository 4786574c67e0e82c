"""Fitting a template to each pulse, by least squares that are weighted by the noise.

A short filter makes the noise white, and removes the baseline's level. The same filter is applied
to the template once, at every eighth of a sample and at every stretch. The fit of a pulse is then a
search in that table, followed by one step of Gauss and Newton between its entries.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats, Integers
from nabviz.columns import DURATION, SAMPLE_UNIT
from nabviz.compiled import compiled, reduction
from nabviz.errors import SettingsError
from nabviz.filters.plan import TIME_TIE
from nabviz.measurements.base import Measurement, Output
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Model, TypicalPulse
from nabviz.measurements.template import MOST_LAGS, Template, autocovariance_of

#: The table has this many entries in a sample. With `stretch`, it has this many stretches, each
#: this factor longer than the last. template_fit.cu has the same three numbers.
PHASES, STRETCHES, STRETCH_STEP = 8, 25, 1.08
#: The fit looks this many samples to either side of `pulse_time`, and uses this many after it.
_SEARCH, _AFTER = 48, 300
#: Noise alone gives a best fit that is nearly this many σ high. template_fit.cu has it too.
_LEAST_SIGMAS = 3
_MOST_TABLE_BYTES = 1 << 30
_NAMES = ("time", "time_error", "height", "height_error", "chi2", "stretch", "template")


class _Table(NamedTuple):
    #: The filter that whitens the samples, with the tap for the oldest sample first.
    taps: NDArray[np.float32]
    #: (channel, name, stretch, phase, sample). Sample `before + search` of phase 0 is the time at
    #: which the pulse is at half its height, and each phase moves the pulse later.
    shapes: NDArray[np.float32]
    #: (channel, name): the template's own time at half its height.
    halves: Floats
    search: int
    #: The samples that are fitted before and after `pulse_time`.
    before: int
    after: int


@dataclasses.dataclass(frozen=True)
class TemplateFit(Measurement):
    """The time and height of a template that is fitted to the pulse.

    The fit also frees the baseline and its slope, and it is weighted by the noise. It gives the
    columns `<key>_time`, `_time_error`, `_height`, `_height_error` and `_chi2`, which is per degree
    of freedom. The time is where the template's own zero falls, in samples.

    Parameters
    ----------
    template : xarray.DataArray
        The pulse over time, as `analysis.average_pulse` gives it. It may have the dimension
        "channel". If it has the dimension "template", the one that fits best is chosen, and the
        column `<key>_template` says which.
    stretch : bool, default False
        If True, the duration of the leading edge is fitted too. The column `<key>_stretch` gives it
        as a factor from 0.4 to 2.5.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 100, length=2500)
    >>> fit = nabviz.measurements.TemplateFit(nabviz.analysis.average_pulse(waves), stretch=True)
    >>> result = nabviz.process(waves, nabviz.Settings(measurements={"fit": fit}))
    >>> error = result.fit_time - result.true_time
    >>> bool(abs(error - error.median()).median() < 0.1)
    True
    """

    template: Any
    stretch: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.stretch, bool | np.bool_):
            raise SettingsError(f"stretch must be True or False, not {self.stretch!r:.60}")
        object.__setattr__(self, "template", Template.of(self.template))
        object.__setattr__(self, "stretch", bool(self.stretch))

    def plain(self) -> dict[str, Any]:
        return {"stretch": self.stretch, "template": self.template.plain}

    def in_samples(self, length: int, sample_period: float | None) -> Self:
        self.template.times_in_samples(sample_period)  # It keeps its unit, and is only checked.
        return self

    def completed(self, first: Callable[[], Batch]) -> Self:
        if self.template.autocovariance:
            return self
        template = dataclasses.replace(self.template, autocovariance=autocovariance_of(first()))
        return dataclasses.replace(self, template=template)

    def outputs(self) -> tuple[Output, ...]:
        timing, names = {"timing": "template"}, self.template.names
        outputs = [
            Output("samples", "fitted time, from the record's start", "time", "f8", timing),
            Output("samples", "standard error of the fitted time", "time_error", "f4", DURATION),
            Output(SAMPLE_UNIT, "fitted height", "height"),
            Output(SAMPLE_UNIT, "standard error of the fitted height", "height_error"),
            Output("1", "chi-squared per degree of freedom", "chi2"),
        ]
        if self.stretch:
            outputs.append(
                Output("1", "fitted duration of the edge, over the template's", "stretch")
            )
        if names:
            codes = {
                "flag_values": np.arange(len(names), dtype="f4"),
                "flag_meanings": " ".join(names),
            }
            outputs.append(Output("", "the template that fits best", "template", "f4", codes))
        return tuple(outputs)

    def measure(self, batch: Batch) -> Mapping[str, Array]:
        found = dict(zip(_NAMES, self._fit(batch), strict=True))
        return {output.name: found[output.name] for output in self.outputs()}

    def _fit(self, batch: Batch) -> Array:
        xp, key = batch.xp, self._key(batch)
        table, rows = _table(*key), self._rows(batch)
        sizes = table.search, table.before, table.after
        out = xp.empty((len(_NAMES), len(batch)))
        if xp is np:
            index = batch.settings_index.clip(min=0)
            _measure(batch.samples, batch.plan.filters, index, batch.records, out, rows, *table)
            return out
        arrays = _on_device(xp, xp.cuda.runtime.getDevice(), key)
        floats = 2 * (table.before + table.after) + len(table.taps)
        _, names, stretches, _, _ = table.shapes.shape
        batch.launch(
            Path(__file__).with_suffix(".cu"),
            xp.asarray(rows) if self.template.channels else None,
            *arrays, len(table.taps), names, stretches, *sizes,
            name="measure", out=out, shared=4 * floats,
        )  # fmt: skip
        return out

    def _key(self, batch: Batch) -> tuple[Template, bool, float | None, float]:
        pole_zero = float(batch.plan.filters["pole_zero"][0]) if self.stretch else 0.0
        return self.template, self.stretch, batch.sample_period, pole_zero

    def _rows(self, batch: Batch) -> NDArray[np.int32]:
        """Return each waveform's index among the template's channels, or −1 if it has none."""
        if not self.template.channels:
            return np.zeros(len(batch), np.int32)
        known, channels = np.array(self.template.channels), batch.read_channels()
        order = np.argsort(known)
        rows = order[np.searchsorted(known, channels, sorter=order).clip(max=len(known) - 1)]
        return np.where(known[rows] == channels, rows, -1).astype(np.int32)

    def fitted(self, batch: Batch) -> tuple[Integers, Floats]:
        """Return the samples that the first row's fit used, and its model of x there.

        The batch must be on the CPU. Both arrays are empty if the row has no fit.
        """
        time, _, height, _, _, stretch, name = self._fit(batch[:1])[:, 0]
        if math.isnan(time):
            return np.empty(0, int), np.empty(0)
        template, _, period, pole_zero = key = self._key(batch)
        table, row, anchor = _table(*key), self._rows(batch[:1])[0], int(batch.time[0])
        n = np.arange(max(anchor - table.before, 0), min(anchor + table.after, batch.plan.length))
        half, reach = table.halves[row, int(name)], len(n) + table.search
        grid = np.arange(-reach * PHASES, reach * PHASES) / PHASES
        curve = _curve(
            template.times_in_samples(period), template.values[int(name), row], half + grid
        )
        curve = _stretched(curve, grid, np.array([stretch]), pole_zero)[0]
        model = height * np.interp(n - time - stretch * half, grid, curve)
        # The fit has left the baseline free. Draw it where the samples lie about the model.
        return n, model + np.polyval(np.polyfit(n, batch[:1].signal[0, n] - model, 1), n)

    @classmethod
    def starting_name(cls, earlier: int) -> str:
        return "fit"

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        """After a preamplifier, the edge lasts as long as the charge drifts, and that varies."""
        return {"template": pulse.average(), "stretch": pulse.is_step}

    def marks(self, batch: Batch) -> list[Model]:
        return [Model(*self.fitted(batch))]


# The table.


def _whitening_taps(autocovariance: tuple[float, ...]) -> Floats:
    """Return the filter whose output is each sample's change minus its prediction, in σ."""
    from scipy.linalg import solve_toeplitz

    raw = np.array(autocovariance[: MOST_LAGS + 1] + (0.0,) * (len(autocovariance) < 2))
    raw[0] *= 1 + 1e-7  # Smooth noise could otherwise be predicted perfectly.
    changes = 2 * raw[:-1] - raw[1:] - np.append(raw[1], raw[:-2])
    weights = solve_toeplitz(changes[:-1], changes[1:]) if len(changes) > 1 else np.empty(0)
    variance = changes[0] - weights @ changes[1:]
    if not variance > 0:
        raise SettingsError("its template's autocovariance is not that of any noise")
    return np.convolve([1, *-weights], [1, -1]) / math.sqrt(variance)


def _curve(times: Floats, values: NDArray[np.float32], at: Floats) -> Floats:
    from scipy.interpolate import PchipInterpolator

    return np.asarray(PchipInterpolator(times, values - values[0])(at.clip(times[0], times[-1])))


def _stretched(curve: Floats, grid: Floats, factors: Floats, pole_zero: float) -> Floats:
    """Stretch a pulse's edge about time zero by each factor, and keep the decay of its tail."""
    from scipy.interpolate import CubicSpline
    from scipy.signal import lfilter

    decay = [1, -((1 - pole_zero) ** (1 / PHASES))]
    step = CubicSpline(grid, lfilter(decay, [1, -1], curve))
    return np.asarray(lfilter([1, -1], decay, step((grid / factors[:, None]).clip(*grid[[0, -1]]))))


@lru_cache(maxsize=4)
def _table(template: Template, stretch: bool, period: float | None, pole_zero: float) -> _Table:
    from scipy.signal import fftconvolve

    times, taps = template.times_in_samples(period), _whitening_taps(template.autocovariance)
    values = template.values.swapaxes(0, 1)

    def time_at(share: float) -> Floats:
        rising = values - values[..., :1]
        rising = rising / rising.max(axis=2, keepdims=True) - share
        n = (rising >= 0).argmax(axis=2)[..., None]
        low, high = (np.take_along_axis(rising, k, 2) for k in (n - 1, n))
        return np.asarray(times[n] - high / (high - low) * (times[n] - times[n - 1]))[..., 0]

    halves = time_at(0.5)
    edge, tail = float((halves - time_at(0.05)).max()), float(times[-1] - halves.max())
    search = int(max(min(_SEARCH, tail / 4), 2))
    before = min(search + math.ceil(3 * edge) + 4, 600)
    after = int(max(min(max(_AFTER, 6 * edge), tail - search, 700), search + 4))
    factors: Floats = np.power(STRETCH_STEP, np.arange(STRETCHES) - STRETCHES // 2)
    size = before + after + 2 * search + 1
    shape = (*halves.shape, STRETCHES if stretch else 1, PHASES, size)
    if 4 * math.prod(shape) > _MOST_TABLE_BYTES:
        raise SettingsError("it has too many templates for stretch=True; give fewer")
    shapes = np.empty(shape, np.float32)
    # With the phases in falling order, this is one grid of even steps.
    grid = (np.arange(size * PHASES) - PHASES + 1) / PHASES - before - search
    for at in np.ndindex(halves.shape):
        curves = _curve(times, values[at], halves[at] + grid)[None]
        curves = _stretched(curves[0], grid, factors, pole_zero) if stretch else curves
        phases = (curves - curves[:, :1]).reshape(-1, size, PHASES)[..., ::-1].swapaxes(1, 2)
        shapes[at] = fftconvolve(phases, taps[None, None], axes=2)[..., :size]
    return _Table(
        taps[::-1].astype(np.float32), shapes, halves.astype(float), search, before, after
    )


@lru_cache(maxsize=4)
def _on_device(xp: Any, device: int, key: tuple[Any, ...]) -> list[Array]:
    arrays = [xp.asarray(each, order="C") for each in _table(*key)[:3]]
    xp.cuda.get_current_stream().synchronize()  # Other streams will read them too.
    return arrays


# The fit on a CPU. template_fit.cu does the same on a GPU.


@reduction
def _whiten(
    window: NDArray[np.float32], taps: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    for n in range(len(out)):
        total, part = np.float32(0), window[n : n + len(taps)]
        for k in range(len(taps)):
            total += taps[k] * part[k]
        out[n] = total
    out -= out.mean()


@reduction
def _score(data: NDArray[np.float32], shape: NDArray[np.float32]) -> tuple[float, float]:
    """Return how well a shape fits, as the root of the gain in χ², and its best height."""
    cross = total = squares = np.float32(0)
    for n in range(len(data)):
        cross += data[n] * shape[n]
        total += shape[n]
        squares += shape[n] * shape[n]
    norm = max(float(squares - total * total / len(data)), 1e-30)
    return float(cross) / math.sqrt(norm), float(cross) / norm


@compiled
def _shape(shapes: NDArray[np.float32], stretch: int, node: int, start: int) -> NDArray[np.float32]:
    """Return the table's pulse that is `node` phases later than the earliest, from `start` on."""
    return shapes[stretch, node % PHASES, start - node // PHASES :]


@compiled
def _best_entry(
    data: NDArray[np.float32], shapes: NDArray[np.float32], start: int, last: int
) -> tuple[int, int]:
    """Try every whole sample, and then go uphill in ever smaller steps of time and stretch."""
    stretch, node, best = len(shapes) // 2, 0, -math.inf
    for each in range(0, last + 1, PHASES):
        score = _score(data, _shape(shapes, stretch, each, start))[0]
        if score > best:
            node, best = each, score
    step = 4
    while step:
        here = stretch, node
        for other, each in (
            (stretch, node - step), (stretch, node + step),
            (stretch - step, node), (stretch + step, node),
        ):  # fmt: skip
            if 0 <= other < len(shapes) and 0 <= each <= last:
                score = _score(data, _shape(shapes, other, each, start))[0]
                if score > best:
                    stretch, node, best = other, each, score
        step = step // 2 if here == (stretch, node) else step
    return stretch, node


@reduction
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@compiled
def _refine(
    data: NDArray[np.float32],
    shapes: NDArray[np.float32],
    stretch: int,
    node: int,
    start: int,
    half: float,
    columns: Floats,
    out: Floats,
) -> None:
    """Fit between the table's entries. `out` gets the first six of `_NAMES`."""
    size, is_free = len(data), 0 < stretch < len(shapes) - 1
    own = _shape(shapes, stretch, node, start)
    later, earlier = (
        _shape(shapes, stretch, node + 1, start),
        _shape(shapes, stretch, node - 1, start),
    )
    longer = _shape(shapes, stretch + is_free, node, start)
    shorter = _shape(shapes, stretch - is_free, node, start)
    height = _score(data, own)[1]
    # The residual, and the model's derivatives by the height, the node and the stretch.
    r, a, b, c = columns[0, :size], columns[1, :size], columns[2, :size], columns[3, :size]
    for n in range(size):
        r[n], a[n] = data[n] - height * own[n], own[n]
        b[n], c[n] = height * (later[n] - earlier[n]) / 2, height * (longer[n] - shorter[n]) / 2
    for column in (r, a, b, c):
        column -= column.mean()
    aa, ab, ac, bb, bc = _dot(a, a), _dot(a, b), _dot(a, c), _dot(b, b), _dot(b, c)
    cc, ra, rb, rc = _dot(c, c) + (not is_free), _dot(r, a), _dot(r, b), _dot(r, c)
    # The inverse of that matrix is the covariance of the three.
    det = aa * (bb * cc - bc * bc) - ab * (ab * cc - bc * ac) + ac * (ab * bc - bb * ac)
    iaa, ibb, icc = (bb * cc - bc * bc) / det, (aa * cc - ac * ac) / det, (aa * bb - ab * ab) / det
    iab, iac, ibc = (ac * bc - ab * cc) / det, (ab * bc - ac * bb) / det, (ab * ac - aa * bc) / det
    da = iaa * ra + iab * rb + iac * rc
    db = min(max(iab * ra + ibb * rb + ibc * rc, -1.0), 1.0)
    dc = min(max(iac * ra + ibc * rb + icc * rc, -1.0), 1.0)
    squares = sizes = 0.0
    for n in range(size):
        left = r[n] - da * a[n] - db * b[n] - dc * c[n]
        squares, sizes = squares + left * left, sizes + abs(left)
    # The errors follow this record's own noise. The mean size ignores a misfit of a few samples.
    sigma = math.sqrt(math.pi / 2) * sizes / size
    factor = STRETCH_STEP ** (stretch + dc - len(shapes) // 2)
    lever = half * factor * math.log(STRETCH_STEP) * is_free
    out[0] = (node + db) / PHASES - factor * half
    out[1] = sigma * math.sqrt(ibb / PHASES**2 - 2 * lever * ibc / PHASES + lever * lever * icc)
    out[2], out[3] = height + da, sigma * math.sqrt(iaa)
    out[4], out[5] = squares / (size - 3 - is_free), factor


@compiled
def _measure(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[Any],
    levels: NDArray[Any],
    out: Floats,
    rows: NDArray[np.int32],
    taps: NDArray[np.float32],
    shapes: NDArray[np.float32],
    halves: Floats,
    search: int,
    before: int,
    after: int,
) -> None:
    history, last = len(taps) - 1, 2 * search * PHASES
    window, whitened = (
        np.empty(before + after + history, np.float32),
        np.empty(before + after, np.float32),
    )
    columns, found = np.empty((4, before + after)), np.empty(6)
    out[:] = math.nan
    for i in range(len(samples)):
        if rows[i] < 0 or math.isnan(levels[i].pulse_energy):  # No pulse, or a clipped one.
            continue
        anchor = int(levels[i].tallest + TIME_TIE)
        begin, end = max(anchor - before, history), min(anchor + after, samples.shape[1])
        if begin > anchor - 2 or end < anchor + 6:
            continue
        raw, sign, data = (
            samples[i, begin - history : end],
            filters[index[i]].sign,
            whitened[: end - begin],
        )
        for n in range(len(raw)):
            window[n] = sign * (raw[n] - np.float64(raw[0]))
        _whiten(window, taps, data)
        start = begin - anchor + before + 2 * search
        for name in range(shapes.shape[1]):
            own = shapes[rows[i], name]
            stretch, node = _best_entry(data, own, start, last)
            if 0 < node < last:
                _refine(data, own, stretch, node, start, halves[rows[i], name], columns, found)
                if (
                    found[2] > _LEAST_SIGMAS * found[3]
                    and found[1] >= 0
                    and not found[4] >= out[4, i]
                ):
                    out[:6, i], out[6, i] = found, name
                    out[0, i] += anchor - search
