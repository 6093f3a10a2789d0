"""Runs a program under the collector, samples counters beside it, and turns the spool into a capture."""
