"""`python -m forcetrack` is the `forcetrack` command."""

from forcetrack.cli import main

main()
