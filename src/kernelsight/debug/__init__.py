"""Finds why a kernel is wrong or stuck: experiments, the model of synchronisation, and the shrinker."""
