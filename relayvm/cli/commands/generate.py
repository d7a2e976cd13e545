"""Stream text from a file that was compiled with --task generate."""

from __future__ import annotations

import re
import sys
from argparse import ArgumentParser, Namespace

from relayvm import vm
from relayvm._text import escaped
from relayvm.cli import options
from relayvm.errors import InputError
from relayvm.generation.generator import DEFAULT_NEW_TOKENS, Generator


def configure(parser: ArgumentParser) -> None:
    options.add_executable(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="the text, or - to read standard input")
    parser.add_argument("--system", metavar="TEXT", help="a chat's system message")
    parser.add_argument(
        "--raw", action="store_true", help="continue the text, even if the model can chat"
    )
    parser.add_argument(
        "--max-new-tokens",
        metavar="N",
        type=options.count,
        default=DEFAULT_NEW_TOKENS,
        help="default: %(default)s",
    )
    parser.add_argument(
        "--temperature", metavar="T", type=float, help="default: 0, which is greedy"
    )
    parser.add_argument("--top-k", metavar="K", type=options.count, help="sample from so many")
    parser.add_argument("--top-p", metavar="P", type=float, help="sample from so much probability")
    parser.add_argument("--seed", metavar="N", type=int, help="default: a new one each time")
    options.add_threads(parser)
    options.add_cuda_graphs(parser)


def execute(args: Namespace) -> None:
    if args.temperature is None and (args.top_k, args.top_p, args.seed) != (None, None, None):
        raise InputError("--top-k, --top-p and --seed are for sampling, so give --temperature too")
    exe = vm.load(args.file, mapped=args.mapped)
    generator = Generator(
        vm.VirtualMachine(exe, threads=args.threads, cuda_graphs=args.cuda_graphs)
    )
    if not generator.takes_tokens:
        raise InputError(
            f"{args.file} takes a spectrogram, not text; run it with relayvm.Generator"
        )
    tokenizer, text = generator.tokenizer, _piped() if args.prompt == "-" else args.prompt
    if not text:
        raise InputError("the prompt is empty")
    is_chat = tokenizer.has_chat_template and not args.raw
    if args.system is not None and not is_chat:
        raise InputError("--system needs a model with a chat template, and no --raw")
    turns = {"system": args.system, "user": text}
    messages = [{"role": role, "content": x} for role, x in turns.items() if x is not None]
    prompt = tokenizer.encode_chat(messages) if is_chat else tokenizer.encode(text)
    tokens = generator.stream(
        prompt,
        max_new_tokens=args.max_new_tokens,
        temperature=args.temperature or 0,
        top_k=args.top_k,
        top_p=args.top_p,
        seed=args.seed,
    )
    is_continued = not (is_chat or generator.has_encoder)
    answer = (token for token in tokens if token not in generator.stop)
    for piece in tokenizer.decode_stream(answer, prompt if is_continued else ()):
        print(escaped(piece.expandtabs(4)) if sys.stdout.isatty() else piece, end="", flush=True)
    print()


def _piped() -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not UTF-8, at byte {error.start}") from None
    return re.sub("\r\n?", "\n", text).removesuffix("\n")
