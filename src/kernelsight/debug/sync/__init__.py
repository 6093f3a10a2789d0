"""One model of actors, sync objects and buffer slots, and the readers that feed it."""
