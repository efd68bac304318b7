"""Makes models for sedstream."""
