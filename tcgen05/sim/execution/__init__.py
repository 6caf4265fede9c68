"""Runs a program: checks the launch, places its variables, and decides which warp goes next."""
