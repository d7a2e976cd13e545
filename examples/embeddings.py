"""Rank sentences by how close their meaning is to a query's, with all-MiniLM-L6-v2.

    pip install ".[examples]"
    python examples/embeddings.py ["QUERY" ["SENTENCE" ...]]

The first run downloads the model (90 MB) from Hugging Face.
"""

import argparse
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import relayvm
from relayvm import vm

Array = np.ndarray[Any, Any]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256

QUERY = "How do I keep my bicycle from rusting?"
SENTENCES = [
    "The orchestra tuned up while the audience found their seats.",
    "Dry the frame and oil the chain after every wet ride.",
    "Interest rates were left unchanged for a third month.",
    "Iron corrodes when it is exposed to water and air.",
    "Simmer the lentils until they are soft.",
]


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.tokenizer.enable_padding()  # Only to the longest in a batch: any length will run.
        module = relayvm.import_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.machine = vm.VirtualMachine(vm.compile(module))

    def embed(self, sentences: list[str]) -> Array:
        """A unit vector for each sentence: the direction of its tokens' mean."""
        tokens = self.tokenizer.encode_batch(sentences)
        mask = np.array([row.attention_mask for row in tokens], np.int64)
        hidden = self.machine.run(
            input_ids=[row.ids for row in tokens],
            attention_mask=mask,
            token_type_ids=[row.type_ids for row in tokens],
        )
        sums = (hidden.numpy() * mask[:, :, None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by their similarity to a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    args = parser.parse_args()

    embedder = Embedder()
    similarities = embedder.embed(args.sentences) @ embedder.embed([args.query])[0]
    print(args.query)
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:7.3f}  {args.sentences[index]}")


if __name__ == "__main__":
    main()
