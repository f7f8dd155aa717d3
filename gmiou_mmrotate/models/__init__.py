"""Thin adapters that MMEngine builds from configs: losses, coders, assigners and the head."""
