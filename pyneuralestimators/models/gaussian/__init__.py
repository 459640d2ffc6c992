"""Gaussian fields on a grid and at irregular sites."""
