"""`python -m relayvm` is the `relayvm` command."""

import sys

from relayvm.cli import main

if __name__ == "__main__":
    sys.exit(main())
