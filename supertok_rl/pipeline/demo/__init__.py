"""The synthetic testbed: a generated task, and a tiny policy trained on it on the spot."""
