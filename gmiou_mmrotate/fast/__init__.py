"""The tuned training step and inference, and the checks that they pass first."""
