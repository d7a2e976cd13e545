"""Damaged requests for OpenAI's routes, and what must hold of any answer to them."""

import json
from collections import Counter

from tests.fuzz.damage import damage_bytes, damage_json
from tests.serve.harness import Reply

_SAMPLING = {"model": "chat", "temperature": 0.7, "top_p": 0.9, "top_k": 5, "seed": 3, "n": 1}
_SAMPLING |= {"max_tokens": 3, "stop": ["ab", "\n"], "user": "a"}
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
_MESSAGES = [
    {"role": "developer", "content": "Be brief"},
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
]
_REQUESTS = [
    *(("completions", _SAMPLING | {"prompt": ["Once"]} | x) for x in ({}, _STREAMED)),
    *(("chat/completions", _SAMPLING | {"messages": _MESSAGES} | x) for x in ({}, _STREAMED)),
    ("embeddings", {"model": "embed", "input": ["a", "bc"], "encoding_format": "float"}),
    ("embeddings", {"model": "embed", "input": "a", "encoding_format": "base64", "dimensions": 8}),
]
_ODD = ["chat", "embed", "assistant", "</s>", "{{ 1 / 0 }}", "\ud83d", "\U0001f600", " ", "x" * 90]
_ODD += ["y" * 399, "z" * 5000, ["a"] * 17, 1e-44, 1e39, -0.0, 1, 1.0, 299, 2**63 - 1]


def fuzz_text_routes(server, rng, count):
    """The server has the models "chat" and "embed". Returns how often it gave each status."""
    statuses = Counter()
    for _ in range(count):
        route, request = rng.choice(_REQUESTS)
        for _ in range(rng.choice([1, 1, 2])):
            request = damage_json(rng, request, _ODD)
        body = json.dumps(request).encode()
        body = damage_bytes(rng, body) if rng.random() < 0.15 else body
        reply = server.request("POST", f"/v1/{route}", body)
        try:
            _check(reply)
        except Exception as error:
            raise AssertionError(f"{route} answers {body!r:.900} with {reply!r:.900}") from error
        statuses[reply.status] += 1
        server.wait_until_held(0)
    return statuses


def _check(reply):
    if reply.status != 200:
        error = reply.error(404 if reply.status == 404 else 400)
        assert error["type"] == "invalid_request_error" and 0 < len(error["message"]) < 400
    elif reply.headers["Content-Type"].startswith("text/event-stream"):
        *events, last, rest = reply.body.split(b"\n\n")
        assert (last, rest) == (b"data: [DONE]", b"")
        chunks = [Reply(200, {}, event.removeprefix(b"data: ")).json() for event in events]
        reasons = [choice["finish_reason"] for chunk in chunks for choice in chunk["choices"]]
        assert reasons[-1] in ("stop", "length") and not any(reasons[:-1])
    else:
        answer = reply.json()
        assert answer.get("data") or answer["choices"][0]["finish_reason"] in ("stop", "length")
        assert answer["usage"]["total_tokens"] >= answer["usage"]["prompt_tokens"] > 0
