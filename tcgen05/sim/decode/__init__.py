"""A parsed function to a program, in which each instruction is a function of a warp."""
