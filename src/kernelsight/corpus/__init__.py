"""The dataset: workloads, their collection, and traces in the layout of the KernelSight v4 release."""
