"""Copulas for bivariate extremes."""
