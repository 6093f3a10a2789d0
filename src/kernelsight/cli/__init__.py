"""One thin module for each command. Each imports its work when it runs, so that `--help` is instant."""
