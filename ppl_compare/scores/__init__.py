"""The two parts, fidelity to the reference, and held-out scores. Scores see draws only."""
