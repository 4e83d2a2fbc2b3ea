"""The optimisation loop, its update rules, and the pilot that estimates the noise level."""
