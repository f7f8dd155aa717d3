"""The checkpoint format, and loading a model from it."""
