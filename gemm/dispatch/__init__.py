"""How a problem is computed: its route, the choice of one, and its launches made ready to run."""
