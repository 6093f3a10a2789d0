"""Intel VTune on an XPU: collecting, reading its report, and advice. None of it has run on Intel hardware."""
