import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name):
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True).splitlines()


def test_the_loop_agrees_with_numpy_at_each_length():
    rows = [line.split() for line in output_of("loop.py")[-5:]]
    assert [row[0] for row in rows] == ["0", "1", "10", "1000", "100000"]
    for steps, history, *_, difference in rows:
        assert history == f"({steps},"
        assert float(difference) < 1e-5


@pytest.mark.full
def test_embeddings_rank_sentences_as_onnx_runtime_does():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    example = runpy.run_path(str(EXAMPLES / "embeddings.py"))
    session = onnxruntime.InferenceSession(
        hf_hub_download(example["REPOSITORY"], "onnx/model.onnx")
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(example["REPOSITORY"], "tokenizer.json"))
    tokenizer.no_padding()

    def embed(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    query = embed(example["QUERY"])
    want = sorted(((embed(text) @ query, text) for text in example["SENTENCES"]), reverse=True)
    got = [line.split(maxsplit=1) for line in output_of("embeddings.py")[1:]]
    assert [text for _, text in got] == [text for _, text in want]
    np.testing.assert_allclose(  # The example prints three decimals.
        [float(score) for score, _ in got], [score for score, _ in want], atol=6e-4, rtol=0
    )
