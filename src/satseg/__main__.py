"""`python -m satseg`."""

from satseg.cli.main import main

main(prog_name="satseg")
