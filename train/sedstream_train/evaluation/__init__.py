"""Scores a model, and tunes its decoder."""
