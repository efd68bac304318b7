"""Runs a detector on live sources for as long as it is left to."""
