"""PTX text to a module: its functions, variables and instructions, with no meaning given to them yet."""
