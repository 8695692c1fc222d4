"""Statistics, comparisons and the report."""
