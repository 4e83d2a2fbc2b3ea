"""What a user's method builds on: the two loops, the shared noise level, and random numbers."""

from ppl_compare.backend.random import generator, keys
from ppl_compare.inference.optimization.adam import Annealing
from ppl_compare.inference.optimization.lbfgs import minimise
from ppl_compare.inference.optimization.modes import Member, mode_loss
from ppl_compare.inference.optimization.pilot import hold_noise
from ppl_compare.inference.sampling.adaptation import tune
from ppl_compare.inference.sampling.kernels import KernelParameters, LogDensity
from ppl_compare.inference.sampling.loop import Chains

__all__ = [
    "Annealing",
    "Chains",
    "KernelParameters",
    "LogDensity",
    "Member",
    "generator",
    "hold_noise",
    "keys",
    "minimise",
    "mode_loss",
    "tune",
]
