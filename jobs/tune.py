"""`classpull tune` as a Ray job. It takes the command's arguments, and uses the job's cluster."""

import sys

from classpull.cli import main

main(["tune", *sys.argv[1:]])
