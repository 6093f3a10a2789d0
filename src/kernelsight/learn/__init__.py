"""Networks, training and metrics for recognising workloads from counters."""
