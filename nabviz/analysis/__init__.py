"""From energies to physics: fits, the best filter, calibration, cuts, noise and coincidences."""

from typing import TYPE_CHECKING

from nabviz.lazy import on_first_use

if TYPE_CHECKING:
    from nabviz.analysis.calibration import Calibration, calibrate
    from nabviz.analysis.channels import by_channel
    from nabviz.analysis.cuts import select
    from nabviz.analysis.fits import fit_peak
    from nabviz.analysis.history import energy_history, rate_history
    from nabviz.analysis.noise import noise_curve, noise_spectrum
    from nabviz.analysis.optimum import optimise
    from nabviz.analysis.overlays import persistence
    from nabviz.analysis.pairs import coincidences
    from nabviz.analysis.resolution import resolution_map
    from nabviz.analysis.totals import summed_spectrum

__all__ = [
    "Calibration",
    "by_channel",
    "calibrate",
    "coincidences",
    "energy_history",
    "fit_peak",
    "noise_curve",
    "noise_spectrum",
    "optimise",
    "persistence",
    "rate_history",
    "resolution_map",
    "select",
    "summed_spectrum",
]

__getattr__ = on_first_use(
    __name__,
    {
        "calibration": ("Calibration", "calibrate"),
        "channels": ("by_channel",),
        "cuts": ("select",),
        "fits": ("fit_peak",),
        "history": ("energy_history", "rate_history"),
        "noise": ("noise_curve", "noise_spectrum"),
        "optimum": ("optimise",),
        "overlays": ("persistence",),
        "pairs": ("coincidences",),
        "resolution": ("resolution_map",),
        "totals": ("summed_spectrum",),
    },
)


def __dir__() -> list[str]:
    return __all__
