"""Sequential decisions with the same models and methods as a comparison."""
