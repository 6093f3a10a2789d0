"""Bounded waits: a kernel that would hang on the GPU says who waited on what, and ends."""
