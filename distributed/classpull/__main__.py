"""`python -m classpull`."""

from classpull.cli import main

main()
