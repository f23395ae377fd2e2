"""What the model sees, decided without I/O, a clock or randomness."""
