"""`classpull fit` as a Ray job. It takes the command's arguments, and uses the job's cluster."""

import sys

from classpull.cli import main

main(["fit", *sys.argv[1:]])
