"""Machine code as it stands in a file: listings, cubins, the opcode table and source lines. None needs a GPU."""
