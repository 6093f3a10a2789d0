"""Runs inside the recorded program's Python, which may not have KernelSight. It uses the standard library alone."""
