"""`/v1/embeddings`."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Sequence

import numpy as np
from starlette.responses import Response

from relayvm.errors import InputError
from relayvm.serve.batches import Member
from relayvm.serve.exchanges import Exchange
from relayvm.serve.limits import MAX_TEXTS
from relayvm.serve.models import Model
from relayvm.serve.openai.options import Options, require_short
from relayvm.serve.refusals import json_response, shown
from relayvm.serve.tensors import Array

_Rows = list[list[int]]


async def embeddings(exchange: Exchange) -> Response:
    body, admission = await exchange.receive(), exchange.service.admission
    model, rows, encoding = await exchange.in_worker(lambda: _read(exchange, body()))

    def run(each: Sequence[_Rows]) -> Sequence[Array]:
        machine = model.machine_for(admission.runs_at_once)
        vectors = model.embedder._vectors(
            list(itertools.chain(*each)), machine, model.settings.timeout
        )
        return np.split(vectors, np.cumsum(list(map(len, each)))[:-1])

    def respond(vectors: Array, *times: float) -> Response:
        if encoding == "base64":
            written = [base64.b64encode(vector.data).decode() for vector in vectors]
        else:
            written = vectors.tolist()
        data = [{"object": "embedding", "index": n, "embedding": x} for n, x in enumerate(written)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, rows)))
        content = {"object": "list", "data": data, "model": model.name, "usage": usage}
        return exchange.finish(json_response(content), *times)

    member = Member(rows, len(rows), None, run, respond, exchange.place.cancellation)
    return await exchange.wait_for(model.text_batcher.add(member, admission))


def _read(exchange: Exchange, body: bytes | bytearray) -> tuple[Model, _Rows, str]:
    options = Options.parse(body)
    model = exchange.find(options.require("model", str))
    embedder, encoding = model.embedder, options.get("encoding_format", str, default="float")
    if encoding not in ("float", "base64"):
        raise InputError(f'"encoding_format" is "float" or "base64", not {shown(encoding)}')
    if options.get("dimensions", int) not in (None, embedder.dimensions):
        raise InputError(f'"dimensions" can only be the model\'s own, {embedder.dimensions}')
    if not (texts := options.texts("input", MAX_TEXTS)):
        raise InputError('the request has no "input"')
    options.refuse_others()
    require_short([max(texts, key=len)], embedder.context)
    return model, list(map(embedder._encode, texts)), encoding
