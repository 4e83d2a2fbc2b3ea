"""Grids of tables, models, methods, splits and seeds."""
