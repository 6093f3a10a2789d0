"""`record --deep`: chooses kernels from a timeline, runs the passes that measure them, and stores what they give."""
