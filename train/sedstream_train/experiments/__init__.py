"""The papers' protocols: folds, variants and seeds."""
