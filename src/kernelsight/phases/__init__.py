"""Says what kind of work a kernel does, and on what evidence."""
