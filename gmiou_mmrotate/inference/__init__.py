"""A trained model on images of any size."""
