"""Reads people's labels."""
