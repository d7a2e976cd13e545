"""Build the corpus models that are not yet in $RELAYVM_MODELS."""

import argparse
import sys

from benchmarks.corpus import ALL_MODELS, FAMILIES, MODELS, build, folder_of


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("names", metavar="MODEL", nargs="*", help=f"of {', '.join(ALL_MODELS)}")
    parser.add_argument("--families", action="store_true", help="build the further families")
    args = parser.parse_args()
    names = args.names or (FAMILIES if args.families else MODELS)
    if unknown := set(names) - set(ALL_MODELS):
        parser.error(f"there is no model called {min(unknown)}")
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
