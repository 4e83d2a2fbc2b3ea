"""The built-in NumPyro models, and the one adapter from a NumPyro function to pure functions."""
