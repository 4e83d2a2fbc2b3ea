"""Parsing and printing. Nothing heavy is imported until the arguments have been checked."""
