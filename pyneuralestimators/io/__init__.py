"""This package's files."""
