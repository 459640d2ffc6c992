"""What is done with a trained estimator and data."""
