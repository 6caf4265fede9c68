"""`python -m tcgen05` is the `tcgen05` command, with this Python."""

from tcgen05.cli import app

if __name__ == "__main__":
    app(prog_name="tcgen05")
