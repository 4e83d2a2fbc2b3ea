"""Kernels, their adaptation, the sampling loop and convergence checks."""
