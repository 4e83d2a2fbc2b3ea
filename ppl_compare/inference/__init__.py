"""A file a method, over one sampling loop and one optimisation loop."""
