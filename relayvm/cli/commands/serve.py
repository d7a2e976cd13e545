"""Serve compiled files over HTTP, in the Open Inference Protocol and in OpenAI's."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from relayvm import serve
from relayvm._text import one_line, quoted
from relayvm.cli import options
from relayvm.serve import limits

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        type=_named_file,
        help="a file from `relayvm compile`, served under its stem, or NAME=FILE",
    )
    options.add_mapped(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    parser.add_argument(
        "--port", type=_port, default=8000, help="0 takes a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--workers",
        metavar="N",
        type=options.count,
        help="requests that run at once (default: enough to fill the processors)",
    )
    parser.add_argument(
        "--threads",
        metavar="N",
        type=options.count,
        help="threads for each run (default: all processors, or one when all are busy)",
    )
    options.add_cuda_graphs(parser)
    parser.add_argument(
        "--max-queue",
        metavar="N",
        type=_queue_length,
        default=limits.MAX_QUEUE,
        help="further requests to hold before answering 503 (default: %(default)s)",
    )
    for option, size, meaning in (
        ("--max-body-size", limits.MAX_BODY_SIZE, "the largest request"),
        ("--memory-limit", limits.MEMORY_LIMIT, "the most memory for one run"),
        ("--max-cache-size", limits.MAX_CACHE_SIZE, "the most for a model's caches of generations"),
    ):
        text = f"{meaning} (default: {size >> 20}MiB)"
        parser.add_argument(option, metavar="BYTES", type=_byte_count, default=size, help=text)
    parser.add_argument(
        "--max-unsent-size",
        metavar="BYTES",
        type=_byte_count,
        help="the most that responses may hold while they wait for their clients "
        f"(default: {limits.MAX_UNSENT_SIZE >> 20}MiB, or the memory limit if that is less)",
    )
    parser.add_argument(
        "--batch",
        metavar="NAME=ROWS",
        type=_batch,
        action="append",
        default=[],
        help="merge a model's waiting requests along their first axes, up to so many rows",
    )
    parser.add_argument(
        "--batch-delay",
        metavar="SECONDS",
        type=options.seconds,
        default=0,
        help="how long a request waits for others to join it (default: until a worker is free)",
    )
    for option, seconds, meaning in (
        ("--timeout", limits.TIMEOUT, "stop a run that takes longer"),
        ("--transfer-timeout", limits.TRANSFER_TIMEOUT, "drop a client that is slower than this"),
        ("--shutdown-timeout", limits.SHUTDOWN_TIMEOUT, "how long to wait for requests at the end"),
    ):
        text = f"{meaning} (default: {seconds:g})"
        parser.add_argument(
            option, metavar="SECONDS", type=options.seconds, default=seconds, help=text
        )


def execute(args: Namespace) -> None:
    files = options.by_name(args.files, "the list of models")
    app = serve.create_app(
        files,
        mapped=args.mapped,
        workers=args.workers,
        threads=args.threads,
        cuda_graphs=args.cuda_graphs,
        max_queue=args.max_queue,
        max_body_size=args.max_body_size,
        max_unsent_size=args.max_unsent_size,
        memory_limit=args.memory_limit,
        timeout=args.timeout,
        transfer_timeout=args.transfer_timeout,
        max_cache_size=args.max_cache_size,
        batch=options.by_name(args.batch, "--batch"),
        batch_delay=args.batch_delay,
    )
    from relayvm.serve.server import Server, listen, url_of

    with listen(args.host, args.port, args.transfer_timeout) as listener:
        server = Server(app, args.transfer_timeout, args.shutdown_timeout)
        print(one_line(f"Serving {quoted(files)} at {url_of(listener)}"), flush=True)
        server.run(listener)


def _named_file(text: str) -> tuple[str, Path]:
    name, equals, path = text.partition("=")
    if equals and "/" not in name and not os.path.exists(text):
        # Not every shell expands a tilde after an equals sign.
        return name, Path(os.path.expanduser(path))
    return Path(text).stem, Path(text)


def _batch(text: str) -> tuple[str, int]:
    name, equals, rows = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f'"{text}" is not a model\'s name and a count, such as encoder=16')
    return name, options.count(rows)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"must be from 0 to 65535, not {text}")
    return int(text)


def _queue_length(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be 0 or more, not {text}")
    return int(text)


def _byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text.lower())
    count = int(float(match[1]) * _UNITS.get(match[2], 0)) if match else 0
    if count < 1:
        raise ArgumentTypeError(f'"{text}" is not a size, such as 65536, 500MB or 2GiB')
    return count
