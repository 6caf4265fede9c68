"""What the `tcgen05 decode` and `tcgen05 layout` commands draw. Internal to those commands."""
