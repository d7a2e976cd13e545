"""Build the corpus models that are not yet in $RELAYVM_MODELS."""

import argparse
import logging
import sys

from benchmarks.corpus import FAMILIES, MODELS, NAMES, build, folder_of
from benchmarks.corpus.narrow import NARROW


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("names", metavar="MODEL", nargs="*", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--families", action="store_true", help="build the further families")
    parser.add_argument("--narrow", action="store_true", help="build the quantised and float16 set")
    args = parser.parse_args()
    groups = [*(FAMILIES if args.families else ()), *(NARROW if args.narrow else ())]
    names = [*args.names, *groups] or list(MODELS)
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no model called {min(unknown)}")
    logging.disable(logging.WARNING)  # The quantisers write a line for every node.
    status = 0
    for name in names:
        if not folder_of(name).is_dir():
            print(f"Building {folder_of(name)}", flush=True)
            try:
                build(name)
            except Exception as error:  # A failed download need not hold up the rest.
                print(f"Could not build {name}: {type(error).__name__}: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
