"""Loads a user's kernel file, runs it in a worker process, and compares tensors."""
