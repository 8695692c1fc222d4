"""The supertoken table, its parse, and token bytes."""
