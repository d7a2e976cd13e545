"""Lists the node tests that fail now, in the form of expected_failures.txt.

    python -m tests.frontend.onnx.list_failures [PATTERN] > failures.txt

Each test has a process of its own, so a crash or a hang is reported and the rest go on.
"""

import argparse
import multiprocessing
import os
import re
import signal
import sys
import traceback
from collections import Counter, defaultdict
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import relayvm
from tests.frontend.onnx import node_suite

PATIENCE_SECONDS = 120


def describe(error):
    message = f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    path = Path(place.filename)
    if isinstance(error, relayvm.Error):
        return message
    if isinstance(error, AssertionError) and Path(relayvm.__file__).parent not in path.parents:
        return message.replace("AssertionError", "WRONG", 1)
    return f"INTERNAL at {path.name}:{place.lineno}: {message}"


def attempt(run, pipe):
    signal.alarm(PATIENCE_SECONDS)
    try:
        node_suite.check(*run)
        pipe.send(None)
    except Exception as error:
        pipe.send(describe(error))


def outcome(process, pipe):
    """Why the run failed, or None."""
    process.join()
    if process.exitcode == 0:
        return pipe.recv()
    if process.exitcode == -signal.SIGALRM:
        return f"HANG: no result in {PATIENCE_SECONDS} s"
    if process.exitcode < 0:
        return f"CRASH: {signal.Signals(-process.exitcode).name}"
    return f"CRASH: exit status {process.exitcode}"


def outcomes(runs, jobs):
    context = multiprocessing.get_context("fork")
    waiting, active = runs[::-1], {}
    while waiting or active:
        while waiting and len(active) < jobs:
            run = waiting.pop()
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=attempt, args=(run, writer), daemon=True)
            process.start()
            active[process.sentinel] = run, process, reader
        for sentinel in wait(active):
            run, process, reader = active.pop(sentinel)
            yield run, outcome(process, reader)


def print_failures(name, errors):
    modes_by_error = defaultdict(list)
    for mode in node_suite.MODES:
        if errors.get(mode):
            modes_by_error[errors[mode]].append(mode)
    for error, modes in modes_by_error.items():
        listed = "all" if len(modes) == len(node_suite.MODES) else ",".join(modes)
        print(name, listed, error, sep="  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--mode", choices=node_suite.MODES, action="append", help="default: all")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth test")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--new", action="store_true", help="leave out the expected failures")
    args = parser.parse_args()
    modes = list(dict.fromkeys(args.mode or node_suite.MODES))
    names = [name for name in node_suite.cases() if re.search(args.pattern, name)][:: args.every]
    if not names:
        parser.error(f"no test's name matches {args.pattern}")

    # One compile here saves each child from importing the compiler.
    with suppress(Exception):
        node_suite.check(next(iter(node_suite.cases())), "plain")

    expected = node_suite.expected_failures()
    errors, passed = defaultdict(dict), Counter()
    for run, error in outcomes([(name, mode) for name in names for mode in modes], args.jobs):
        name, mode = run
        passed[mode] += error is None
        if run in expected and error is None:
            print(f"{name} is listed for {mode}, but passes", file=sys.stderr)
        is_known = run in expected and not (error or "").startswith(("CRASH", "HANG"))
        errors[name][mode] = None if args.new and is_known else error
        if len(errors[name]) == len(modes):
            print_failures(name, errors[name])
    for mode in modes:
        share = passed[mode] / len(names)
        print(f"{mode}: {passed[mode]} of {len(names)} pass ({share:.1%})", file=sys.stderr)


if __name__ == "__main__":
    main()
