"""Runs a model on many streams, each in a slot of its own."""
