"""`/v1/completions` and `/v1/chat/completions`, whole or as server-sent events."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse

from relayvm.errors import InputError
from relayvm.serve.exchanges import Exchange
from relayvm.serve.openai.options import Options, require_short
from relayvm.serve.openai.stops import StopStrings
from relayvm.serve.refusals import EXPECTED, Failure, json_response, shown

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant")}
_CHAT_TOKENS, _TEXT_TOKENS = 1024, 16  # When a request sets no limit. The second is OpenAI's.
_MAX_STOPS = 16


async def complete(exchange: Exchange, *, is_chat: bool) -> Response:
    body, loop = await exchange.receive(), asyncio.get_running_loop()
    completion = await exchange.in_worker(lambda: _Completion(exchange, body(), is_chat, loop))
    exchange.until_sent.callback(loop.create_task(completion.watch_client()).cancel)
    if completion.is_streamed:
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(completion.events(), 200, headers, "text/event-stream")
    return json_response(await completion.whole())


class _Completion:
    """It is made in a worker, since tokenising takes time, and then runs on the event loop."""

    def __init__(
        self,
        exchange: Exchange,
        body: bytes | bytearray,
        is_chat: bool,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        options = Options.parse(body)
        model = exchange.find(options.require("model", str))
        self._exchange, self._is_chat, self._loop = exchange, is_chat, loop
        self._scheduler = model.scheduler
        generator = self._scheduler.generator
        self._stops = StopStrings(options.texts("stop", _MAX_STOPS))
        self.is_streamed = options.get("stream", bool)
        streaming = Options(options.get("stream_options", dict, default={}), '"stream_options"')
        self._ends_with_usage = streaming.get("include_usage", bool)
        streaming.refuse_others()
        settings = _settings(options, is_chat)
        given: list[Any] = _messages(options) if is_chat else options.texts("prompt", 1)
        options.refuse_others()
        if not given:
            raise InputError(f'the request has no "{"messages" if is_chat else "prompt"}"')

        require_short([x["content"] for x in given] if is_chat else given, generator.context)
        tokenizer = generator.tokenizer
        self._prompt = tokenizer.encode_chat(given) if is_chat else tokenizer.encode(given[0])
        self._text = tokenizer.decoder(() if is_chat or generator.has_encoder else self._prompt)
        self._tokens: asyncio.Queue[int | Exception | None] = asyncio.Queue()
        self._count, self._reason = 0, "length"
        name = f"{'chat' * is_chat}cmpl-{secrets.token_hex(12)}"
        self._head = {"id": name, "model": model.name, "created": int(time.time())}
        self._started, self._cancellation = time.perf_counter(), exchange.place.cancellation
        self._scheduler.submit(self._prompt, self._deliver, self._cancellation, **settings)

    def _deliver(self, item: int | Exception | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._tokens.put_nowait, item)

    async def watch_client(self) -> None:
        if (await self._exchange.request.receive())["type"] == "http.disconnect":
            self._tokens.put_nowait(ClientDisconnect())

    async def whole(self) -> dict[str, Any]:
        text = "".join([piece async for piece in self._pieces()])
        said = (
            {"message": {"role": "assistant", "content": text}} if self._is_chat else {"text": text}
        )
        kind = "chat.completion" if self._is_chat else "text_completion"
        return {**self._head, "object": kind, **self._choice(said, self._reason), **self._usage()}

    async def events(self) -> AsyncIterator[bytes]:
        def event(content: dict[str, Any]) -> bytes:
            kind = "chat.completion.chunk" if self._is_chat else "text_completion"
            return f"data: {json.dumps({**self._head, 'object': kind, **content})}\n\n".encode()

        def more(text: str, reason: str | None = None) -> bytes:
            said = {"delta": {"content": text}} if self._is_chat else {"text": text}
            return event(self._choice(said, reason))

        if self._is_chat:
            yield event(self._choice({"delta": {"role": "assistant", "content": ""}}, None))
        try:
            async for piece in self._pieces():
                yield more(piece)
        except ClientDisconnect:
            return
        except EXPECTED as error:  # The status has been sent.
            yield event(Failure.of(error).for_openai())
            return
        yield more("", self._reason)
        if self._ends_with_usage:
            yield event({"choices": [], **self._usage()})
        yield b"data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[str]:
        while not self._stops.is_found:
            if isinstance(token := await self._tokens.get(), Exception):
                raise token
            if self._cancellation.is_cancelled:
                raise ClientDisconnect
            self._count += token is not None
            is_stop = token in self._scheduler.generator.stop
            is_last = token is None or is_stop
            if text := self._stops.release(self._text.add(None if is_last else token), is_last):
                yield text
            if is_stop or self._stops.is_found:
                self._reason = "stop"
            if is_last:
                break
        self._cancellation.cancel()
        self._exchange.record_times(self._started, time.perf_counter())

    def _choice(self, said: dict[str, Any], reason: str | None) -> dict[str, Any]:
        return {"choices": [{"index": 0, **said, "logprobs": None, "finish_reason": reason}]}

    def _usage(self) -> dict[str, Any]:
        counts = {"prompt_tokens": len(self._prompt), "completion_tokens": self._count}
        return {"usage": {**counts, "total_tokens": sum(counts.values())}}


def _settings(options: Options, is_chat: bool) -> dict[str, Any]:
    count = _CHAT_TOKENS if is_chat else _TEXT_TOKENS
    for name in ("max_tokens", "max_completion_tokens"):
        if not 0 < (count := options.get(name, int, default=count)) < 2**63:
            raise InputError(f'"{name}" must be from 1 to 2**63 - 1, but is {shown(count)}')
    seed = options.get("seed", int)
    return {
        "max_new_tokens": count,
        "temperature": options.get("temperature", float, default=1),
        "top_p": options.get("top_p", float),
        "top_k": options.get("top_k", int),
        "seed": seed and seed % 2**63,
    }


def _messages(options: Options) -> list[Any]:
    messages = []
    for number, given in enumerate(options.require("messages", list)):
        message = Options(given, f"messages[{number}]")
        role, content = message.require("role", str), message.require("content", str, list)
        message.refuse_others()
        if role not in _ROLES:
            raise InputError(f"messages[{number}] has the role {shown(role)}, which is not served")
        text = content if isinstance(content, str) else "".join(map(_text_of, content))
        messages.append({"role": _ROLES[role], "content": text})
    return messages


def _text_of(given: object) -> str:
    part = Options(given, "a part of a message")
    if (kind := part.require("type", str)) != "text":
        raise InputError(f"a part of a message has the type {shown(kind)}, but only text is served")
    text: str = part.require("text", str)
    part.refuse_others()
    return text
