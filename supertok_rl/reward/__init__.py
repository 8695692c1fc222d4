"""Grading, the three terms and group advantages."""
