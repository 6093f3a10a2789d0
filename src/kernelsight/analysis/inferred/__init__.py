"""What the model reads from counters: labels for kernels that have none, and phases inside long kernels."""
