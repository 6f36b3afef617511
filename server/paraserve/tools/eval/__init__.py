"""Measures accuracy on a test set."""
