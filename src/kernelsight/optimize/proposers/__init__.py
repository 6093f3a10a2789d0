"""Where candidates come from: the generator, a command, or a language model's endpoint."""
