"""The formulas of docs/filters.md in plain float64, a waveform at a time. Shares no nabviz code."""

import math

import numpy as np


def corrected(w, s):
    sign = 1 if s.polarity == "positive" else -1
    w, window = np.asarray(w, float), s.baseline_length or len(w) // 10
    x = sign * (w - (w[:window].mean() if s.pedestal is None else s.pedestal))
    y = x + (1 - math.exp(-1 / s.decay)) * (np.cumsum(x) - x)
    return x, y if s.pedestal is None else y - y[:window].mean()


def delayed(trace, samples):
    return np.concatenate([np.zeros(samples), trace])[: len(trace)]


def trapezoid(y, rise, flat_top):
    box = np.convolve(y, np.ones(rise))[: len(y)] / rise
    return box - delayed(box, rise + flat_top)


def double_trapezoid(y, rise, flat_top):
    single = trapezoid(y, rise, flat_top)
    return single - delayed(single, rise + flat_top)


def cusp(y, rise, flat_top):
    n = np.arange(2 * rise + flat_top + 1)
    response = np.minimum(np.minimum(n, n[::-1]) / rise, 1) ** 2
    return np.convolve(y, np.diff(response))[: len(y)]


def wake(s, delay, length):
    shares = s.wake or [0]
    index = delay // math.ceil((s.wake_length or length) / len(shares))
    return shares[index] if index < len(shares) else 0


def step(y, s, arm, top, last_top):
    r, f = s.trigger_rise, s.trigger_flat_top
    end, late = top + 1 - r - f, max(min(top + 1 + f, len(y) - r), arm + 3)
    before, after = y[max(end - 3 * r, min(last_top, end) - r, 0) : end], y[late : late + 3 * r]
    return after.mean() - before.mean() if len(after) else -math.inf


def pulse_times(trigger, y, s):
    """(time, height, top) of each pulse."""
    r, f = s.trigger_rise, s.trigger_flat_top
    span, found, n = 3 * r + 2 * f, [], 3 * r + 2 * f - 1
    while n < len(trigger) and (trigger[n:] >= s.threshold).any():
        arm = n + np.argmax(trigger[n:] >= s.threshold)
        n = arm + np.argmax(np.append(trigger[arm:], 0) <= 0)
        top = arm + np.argmax(trigger[arm:n])
        if n < len(trigger):
            time = n - 1 + trigger[n - 1] / (trigger[n - 1] - trigger[n]) - 1.5 * r - f
        else:
            half = np.flatnonzero(trigger[:top] < trigger[top] / 2).max(initial=-1) + 1
            time = half - min(max(top - half, 1), r / 2)
        height, last = trigger[top], found[-1] if found else (-math.inf, 0, 0)
        last_time, last_height, last_top = last
        sources = [last, max(found, key=lambda pulse: pulse[1], default=last)]
        in_wake = any(height < s.threshold + h * wake(s, top - at, len(y)) for _, h, at in sources)
        no_step = s.min_step is not None and step(y, s, arm, top, last_top) < s.min_step * height
        after = trigger[top + r + f] if top + r + f < len(trigger) else 0
        ghost = time - last_time < 2 * span and height < 0.01 * last_height
        rebound = top - last_time > span + r + f and trigger[top - r - f] < -height / 2 < after
        if not (ghost or rebound or in_wake or no_step):
            if found and top - last_top <= span and last_height < min(wake(s, 0, 1), 0.25) * height:
                found.pop()
            found.append((time, height, top))
    return found


def pulse_energies(y, times, s):
    n, energies = np.arange(len(y)), []
    for k, time in enumerate(times):
        # Sample n lies after a pulse at time t if n > t. The 1e-3 settles exact ties.
        after, before = n - time - 1e-3 - s.flat_top / 2, time + 1e-3 - s.flat_top / 2 - n
        late, early = (after > 0) & (after <= s.rise), (before >= 0) & (before < s.rise)
        if k + 1 < len(times):
            late &= n <= times[k + 1] + 1e-3 - s.flat_top / 2
        if k:
            early &= n > times[k - 1] + 1e-3 + s.flat_top / 2
        energies.append(
            y[late].mean() - y[early].mean() if late.any() and early.any() else math.nan
        )
    return energies


def top(trace):
    """The first samples under 80% of the maximum on either side, or else those just outside."""
    peak = trace.argmax()
    below = np.flatnonzero(trace < (0.8 - 1e-9) * trace[peak])
    return below[below < peak].max(initial=-1), below[below > peak].min(initial=len(trace))


def ideal_width(s):
    if s.filter == "fir":
        pulse = np.exp(-np.arange(len(s.kernel)) / s.decay)
        trace = np.convolve(pulse, s.kernel)[: len(pulse)]
    else:
        pulse = np.ones(2 * s.rise + s.flat_top + 1)
        trace = (cusp if s.filter == "cusp" else trapezoid)(pulse, s.rise, s.flat_top)
    left, right = top(trace)
    return right - left if right < len(trace) else 0


def analyse(w, s):
    """`s` is a complete Settings in samples."""
    x, y = corrected(w, s)
    delay = s.rise + s.flat_top / 2
    if s.filter == "fir":
        single, delay = np.convolve(x, s.kernel)[: len(x)], len(s.kernel) / 2
    else:
        single = (cusp if s.filter == "cusp" else trapezoid)(y, s.rise, s.flat_top)
    doubled = s.filter == "double_trapezoid"
    shaped = double_trapezoid(y, s.rise, s.flat_top) if doubled else single
    trigger = double_trapezoid(y, s.trigger_rise, s.trigger_flat_top)
    pulses = pulse_times(trigger, y, s)
    times = [time for time, *_ in pulses]

    if s.pickoff == "fixed":
        t0 = max(pulses, key=lambda pulse: pulse[1])[0] if pulses else math.nan
        energy = shaped[math.floor(t0 + delay + 1e-3)] if t0 + delay + 1e-3 < len(y) else math.nan
    else:
        left, right = top(single)
        if right == len(y):
            right = max(right, left + ideal_width(s))
        middle = (left + right) / 2
        sample = single.argmax() if s.pickoff == "max" else min(math.floor(middle), len(y) - 1)
        t0, energy = middle - delay, shaped[sample]
    window = np.asarray(w[: s.baseline_length or len(w) // 10], float)
    return {
        "shaped": shaped,
        "trigger": trigger,
        "energy": energy,
        "t0": t0,
        "baseline": window.mean(),
        "noise": window.std(),
        "pulse_time": times,
        "pulse_energy": pulse_energies(y, times, s),
    }


def check(result, samples, settings, rows, tolerance=0.02):
    """Assert that these rows of a result are the reference's. `samples[k]` is row `rows[k]`.

    The result must have every column that the reference computes. Only `shape` keeps traces, so
    the traces are demanded if the result has a `sample` dimension.
    """
    owners = result["pulse_waveform"].values
    for w, row in zip(samples, rows, strict=True):
        want, got = analyse(w, settings), result.isel(waveform=row, pulse=owners == row)
        assert got["pulse_count"] == len(want["pulse_time"]), row
        if "sample" not in result.sizes:
            del want["shaped"], want["trigger"]
        missing = set(want) - set(result)
        assert not missing, f"the result lacks {sorted(missing)}"
        if got.flags & 2:  # The reference does not know which pulses of a clipped record are lost.
            del want["pulse_energy"]
        for name in want:
            np.testing.assert_allclose(
                got[name], want[name], atol=tolerance, rtol=1e-6, err_msg=f"{name}, row {row}"
            )
