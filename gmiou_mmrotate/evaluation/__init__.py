"""DOTA's score as an MMEngine metric."""
