from gemm.cli import app

app(prog_name="tcgen05-gemm")
