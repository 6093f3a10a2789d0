"""The workloads that the corpus is collected from."""
