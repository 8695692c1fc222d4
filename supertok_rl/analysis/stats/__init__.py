"""Intervals over plain arrays. The problem is the unit of evidence throughout, never the trace."""
