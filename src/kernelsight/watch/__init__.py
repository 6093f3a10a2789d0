"""The live view of a GPU whose job is already running, and its exporters."""
