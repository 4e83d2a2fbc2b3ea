"""Experiments that test any method for what a posterior does."""
