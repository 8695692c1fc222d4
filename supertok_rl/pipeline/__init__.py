"""The stages of a run, its folder, and resuming it."""
