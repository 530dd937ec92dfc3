"""Serves the graphs in `workflows`. It takes the options of `perdure worker`."""

import sys

from perdure.cli import main

main(["worker", *sys.argv[1:]], prog_name="perdure")
