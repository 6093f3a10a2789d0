"""The trial tree: every version of a kernel that was tried, where it came from, and how it did."""
