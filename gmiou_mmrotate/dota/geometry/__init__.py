"""Polygons in NumPy: their areas and overlaps, and which of them match."""
