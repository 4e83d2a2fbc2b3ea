"""How compiled work reaches the hardware: one task a core on a CPU, and one vectorized batch elsewhere."""
