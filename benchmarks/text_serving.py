"""`relayvm serve` on OpenAI's routes, over loopback.

python -m benchmarks.text_serving embed FILE
python -m benchmarks.text_serving chat FILE [--peer-port PORT]
python -m benchmarks.text_serving abuse EMBED_FILE CHAT_FILE
"""

from __future__ import annotations

import argparse
import base64
import http.client
import itertools
import json
import random
import re
import signal
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.serving import PATIENCE, server_for
from benchmarks.turns import row

WORDS = "the quick river carries small boats past an old mill while people watch from a bridge"
ROUNDS, NEW_TOKENS = 3, 96
_Connection = http.client.HTTPConnection


def sentence(number: int) -> str:
    choose = random.Random(number)
    return " ".join(choose.choices(WORDS.split(), k=choose.randint(4, 10)))


def post(connection: _Connection, route: str, **content: object) -> tuple[int, Any]:
    connection.request("POST", f"/v1/{route}", json.dumps(content).encode())
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def embed(connection: _Connection, model: str, number: int) -> np.ndarray[Any, Any]:
    options = {"model": model, "input": sentence(number), "encoding_format": "base64"}
    status, reply = post(connection, "embeddings", **options)
    assert status == 200, reply
    return np.frombuffer(base64.b64decode(reply["data"][0]["embedding"]), np.float32)


def chat(connection: _Connection, model: str, number: int, tokens: int = NEW_TOKENS) -> int:
    messages = [{"role": "user", "content": f"Write a long story in which {sentence(number)}."}]
    options = {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0}
    status, reply = post(connection, "chat/completions", **options)
    assert status == 200, reply
    return int(reply["usage"]["completion_tokens"])


def rate(port: int, clients: int, seconds: float, ask: Callable[[_Connection, int], int]) -> float:
    """What `ask` counts in a second, when each client asks again as soon as it has an answer."""
    numbers, start = itertools.count(), time.perf_counter()

    def client(_: int) -> int:
        total = 0
        with closing(_Connection("127.0.0.1", port, PATIENCE)) as connection:
            while time.perf_counter() < start + seconds:
                total += ask(connection, next(numbers))
        return total

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients))) / (time.perf_counter() - start)


def race_embeddings(file: Path) -> None:
    name, vectors, rates = file.stem, dict[int, Any](), Counter[str]()
    gaps = [0.0]

    def ask(connection: _Connection, number: int) -> int:
        vector = embed(connection, name, number)
        gaps.append(abs(vectors.setdefault(number, vector) - vector).max())
        return 1

    with server_for(file, [f"--batch={name}=1"]) as alone, server_for(file, []) as merged:
        for _, (way, server) in itertools.product(
            range(ROUNDS), [("alone", alone), ("merged", merged)]
        ):
            rates[way] = max(rates[way], round(rate(server.port, 16, 2, ask)))
    row("texts a second, unbatched", "batched", "ratio", "greatest difference")
    row(rates["alone"], rates["merged"], rates["merged"] / rates["alone"], float(max(gaps)))


def race_chats(file: Path, peer_port: int | None) -> None:
    with server_for(file, []) as server:
        ports = {"relayvm": server.port} | ({"peer": peer_port} if peer_port else {})
        best = dict.fromkeys(itertools.product(ports, (1, 8)), 0.0)
        for _, (name, clients) in itertools.product(range(ROUNDS), list(best)):
            found = rate(ports[name], clients, 2, lambda to, n: chat(to, file.stem, n))
            best[name, clients] = max(best[name, clients], found)
    row("server", "tokens a second, for one client", "for eight", "ratio")
    for name in ports:
        row(name, round(best[name, 1]), round(best[name, 8]), best[name, 8] / best[name, 1])


def misbehave(port: int, chat_model: str, number: int) -> None:
    """Sends nonsense, stalls in a request, or leaves in the middle of an answer."""
    story = {"model": chat_model, "prompt": sentence(number), "max_tokens": 999}
    body = [b"{]", json.dumps(story).encode(), json.dumps(story | {"stream": True}).encode()]
    head = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
    message = head % len(body[number % 3]) + body[number % 3]
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(message[: len(message) // 2] if number % 4 == 0 else message)
        time.sleep(0.1 * (number % 7))


def abuse(files: Sequence[Path], seconds: float) -> None:
    """Good clients check their answers, among bad ones, while the files are loaded again."""
    embedder, chatter = (file.stem for file in files)
    vectors = dict[int, Any]()

    def good_embedding(connection: _Connection, number: int) -> int:
        vector = embed(connection, embedder, number % 50)
        assert abs(vectors.setdefault(number % 50, vector) - vector).max() < 1e-5
        return 1

    def bad(_: _Connection, number: int) -> int:
        misbehave(server.port, chatter, number)
        return 1

    options = [str(files[1]), "--max-cache-size=512MiB", "--transfer-timeout=5"]
    with server_for(files[0], options) as server, ThreadPoolExecutor() as pool:
        for share in (0.3, 0.6):
            threading.Timer(share * seconds, server.process.send_signal, [signal.SIGHUP]).start()
        asks = {
            "embeddings": good_embedding,
            "chats": lambda to, number: int(chat(to, chatter, number, 24) > 0),
            "bad, slow or vanishing clients": bad,
        }
        rates = {x: pool.submit(rate, server.port, 4, seconds, ask) for x, ask in asks.items()}
        for name, found in rates.items():
            print(f"{name}: {found.result() * seconds:.0f}")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", status)
    print(f"No good request was lost. The server's peak was {int(kibibytes) >> 10} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=("embed", "chat", "abuse"))
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--peer-port", type=int, help="of another chat server on this machine")
    parser.add_argument("--seconds", type=float, default=60, help="of abuse")
    args = parser.parse_args()
    if len(args.files) != (2 if args.race == "abuse" else 1):
        sys.exit(__doc__)
    if args.race == "embed":
        race_embeddings(args.files[0])
    elif args.race == "chat":
        race_chats(args.files[0], args.peer_port)
    else:
        abuse(args.files, args.seconds)


if __name__ == "__main__":
    main()
