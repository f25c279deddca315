"""`python -m hgw._cli`, for where the `hgw` script is not on the path."""

from hgw._cli import app

app(prog_name="hgw")
