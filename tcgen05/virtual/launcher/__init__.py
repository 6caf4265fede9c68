"""Starting a program on the virtual GPU, watching it and reporting on it."""
