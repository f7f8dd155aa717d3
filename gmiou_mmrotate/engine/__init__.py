"""Running a config: reading it, starting the ranks, and the runner."""
