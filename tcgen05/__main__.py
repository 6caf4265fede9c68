from tcgen05.cli import app

app(prog_name="tcgen05")
