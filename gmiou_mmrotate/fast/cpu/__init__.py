"""What makes a convolutional network quick on a CPU."""
