"""One file for each method: its options, recipe and source."""
