"""What each framework needs beyond CUDA's calls. `launcher/startup/sitecustomize.py` says when each is installed."""
