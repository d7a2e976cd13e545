"""Runs a script that was written for TVM, with `import tvm` meaning relayvm."""

import argparse
import runpy
import sys
from pathlib import Path

from relayvm.compat import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m relayvm.compat", description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    install()
    # As after `python script.py`, the script's neighbours can be imported.
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    runpy.run_path(str(options.script), run_name="__main__")


if __name__ == "__main__":
    main()
