"""Nab-like runs with known truth. docs/simulator.md describes the model."""

from nabviz.simulation.runs import KINDS, sample, simulate

__all__ = ["KINDS", "sample", "simulate"]
