"""Comparisons, probes, bandits and sweeps, and the stored run."""
