"""Nab-like runs with known truth. docs/simulator.md describes the model."""

from nabviz.simulation.daq import Daq, simulate_daq
from nabviz.simulation.decay import decay_templates
from nabviz.simulation.kinds import KINDS
from nabviz.simulation.runs import sample, simulate

__all__ = ["KINDS", "Daq", "decay_templates", "sample", "simulate", "simulate_daq"]
