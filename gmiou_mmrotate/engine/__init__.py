"""Training, testing and inference under MMEngine."""
