"""Labelled scenes from clips."""
