"""The Capture: what happened on the GPUs, whichever tool saw it, and its file format."""
