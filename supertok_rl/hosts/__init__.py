"""Thin adapters for RL frameworks."""
