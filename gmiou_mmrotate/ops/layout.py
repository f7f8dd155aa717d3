"""Constants that the assigners share with their kernels."""

BACKGROUND = -1
NEITHER = -2
# Neighbours in an anchor list are neighbours in the image, so a run of them is ruled out at once.
RUN = 128
