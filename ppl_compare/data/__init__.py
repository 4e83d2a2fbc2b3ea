"""Tables, built-in tasks, splits and scaling. Nothing here imports JAX."""
