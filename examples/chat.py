"""Chat with a language model that has 4-bit weights. An empty line ends the chat.

    pip install ".[transformers]"
    python examples/chat.py [MODEL]

The first run downloads SmolLM2 (270 MB) from Hugging Face. MODEL may also be a file from
`relayvm compile --task generate`, which starts at once and needs only the extra "generate".
"""

import argparse
from contextlib import suppress

import relayvm
from relayvm import vm


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with a language model.")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    if model.endswith(".rvm"):
        exe = vm.load(model)
    else:
        exe = vm.compile(relayvm.import_generator(model), precision=8, weight_bits=4)
    generator = relayvm.Generator(vm.VirtualMachine(exe))
    tokenizer = generator.tokenizer

    messages = []
    while question := input("> "):
        messages.append({"role": "user", "content": question})
        # The generator still holds the earlier turns, so it reads only this one.
        tokens = generator.stream(tokenizer.encode_chat(messages), temperature=0.3, top_p=0.9)
        answer = ""
        for piece in tokenizer.decode_stream(tokens):
            print(piece, end="", flush=True)
            answer += piece
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        main()
