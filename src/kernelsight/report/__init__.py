"""Shows a summary: in the terminal, as a page, or as a trace for another viewer."""
