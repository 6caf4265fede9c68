"""What a running kernel consists of: a machine of clusters of CTAs of warps, with their memories and barriers."""
