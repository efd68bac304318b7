"""Where audio comes from, and how it becomes what a model takes."""
