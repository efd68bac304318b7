"""Teaching a trained model new sounds from a few clips."""
