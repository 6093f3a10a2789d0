"""Sums up a capture, and says what to fix first. Nothing here draws, or needs a GPU."""
