"""Vocabulary shared by every other package. It imports nothing of ours."""
