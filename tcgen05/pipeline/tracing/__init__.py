"""What the parts do while a kernel is traced. Only these modules of the pipeline load the DSL."""
