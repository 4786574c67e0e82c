"""Made-up records of many kinds of detector, each with one pulse unless it says otherwise."""

import numpy as np
from scipy.signal import lfilter


def lagging(values, time):
    """What a low-pass filter with this time constant makes of each row."""
    keep = np.exp(-1 / time)
    return lfilter([1 - keep], [1, -keep], values, axis=-1)


def slow_noise(rng, shape, sigma, time):
    noise = lagging(rng.normal(size=(shape[0], shape[1] + int(5 * time))), time)[:, -shape[1] :]
    return sigma * noise / noise.std()


def fast(t, rise=3, decay=25):
    shape = (1 - np.exp(-t / rise)) * np.exp(-t / decay)
    return shape / shape.max(axis=-1, keepdims=True).clip(min=1e-9)


SHAPES = {
    "clean": fast,
    "ringing": lambda t: fast(t) + 0.35 * np.sin(t / 3) * np.exp(-t / 60),
    "slow ringing": lambda t: fast(t, 2, 10) + 0.2 * np.sin(t / 8) * np.exp(-t / 150),
    "only ringing": lambda t: np.sin(t / 4) * np.exp(-t / 40),
    "overshoot": lambda t: fast(t, 3, 15) - 0.25 * fast(t, 40, 80),
    "preamplifier overshoot": lambda t: fast(t, 3, 900) + 0.15 * np.sin(t / 6) * np.exp(-t / 25),
    "bipolar": lambda t: t / 8 * (2 - t / 8) * np.exp(-t / 8) / 0.46,
    "reflection": lambda t: fast(t, 2, 12) + 0.15 * fast((t - 170).clip(min=0), 3, 12),
    "two components": lambda t: 0.8 * fast(t, 2, 8) + 0.2 * fast(t, 2, 120),
    "gaussian": lambda t: np.exp(-0.5 * ((t - 25) / 6) ** 2) * (t > 0),
    "square": lambda t: (1 - np.exp(-t / 2)) - (1 - np.exp(-(t - 120).clip(min=0) / 2)),
}
KINDS = (*SHAPES, "ragged", "glitches", "glitches on fast pulses", "pickup", "pickup bursts")


def detector(kind, count=300, length=1024, start=250, sigma=3.0, seed=0):
    """Return float records with positive pulses, and the pulses alone."""
    rng = np.random.default_rng(seed)
    n, heights = np.arange(length), rng.uniform(300, 3000, (count, 1))
    t = (n - start - rng.uniform(-4, 4, (count, 1))).clip(min=0)
    extra = rng.normal(1000, sigma, (count, length))
    if kind in SHAPES:
        pulses = heights * SHAPES[kind](t)
    elif kind == "ragged":  # A scintillator, with a few thousand photons.
        photons = rng.poisson(heights / 60 * fast(t, 2, 90))
        pulses = 60 * lagging(lagging(photons, 3), 3)
    else:
        pulses = heights * fast(t, 3, 12 if "fast" in kind else 100)
    if "glitches" in kind:
        for row in rng.choice(count, count // 2, replace=False):
            at = rng.integers(length - 1)
            extra[row, at : at + 2] += rng.choice([-1, 1]) * rng.uniform(50, 300)
    elif kind == "pickup":
        extra += 25 * np.sin(n / 5.3 + rng.uniform(0, 7, (count, 1)))
    elif kind == "pickup bursts":
        since = n - rng.uniform(0, 3 * length, (count, 1))
        extra += 80 * np.sin(since / 2.5) * np.exp(-((since / 25) ** 2))
    return pulses + extra, pulses
