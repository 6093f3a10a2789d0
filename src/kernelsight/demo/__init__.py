"""The programs that `kernelsight demo` records, and a capture of one for machines without a GPU."""
