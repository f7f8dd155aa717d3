"""The dataset and its transforms."""
