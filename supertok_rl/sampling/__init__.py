"""Engines, the generate-in-chunks loop and logits processors."""
