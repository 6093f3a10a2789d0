"""Reads a profile, from this tool or another, as a capture."""
