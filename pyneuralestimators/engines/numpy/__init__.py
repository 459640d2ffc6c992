"""Evaluation with numpy alone."""
