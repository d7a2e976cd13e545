"""Seeded weights and inputs. `RandomState` gives the same numbers in every release of NumPy."""

from __future__ import annotations

import numpy as np

from benchmarks.engines import Array, Feed

PROSE = (
    "Low tide left the fishing boats leaning on the mud beside the old harbour wall. "
    "A baker on the corner sells out of rye bread before nine on most mornings. "
    "Engineers closed the bridge for 14 days after finding cracks in two of its cables. "
    "Which platform does the airport bus leave from? "
    "Glaciers carve wide valleys because ice drags rock along the whole of its bed. "
    "The library now lends drills, ladders and sewing machines as well as books. "
    "After the storm we counted eleven fallen trees between the farm and the school. "
    "Keep the receipt if you think that you may want to return the lamp. "
    "Nobody on the team had expected the smallest telescope to find the comet first. "
)


def noise(seed: int, shape: tuple[int, ...], spread: float = 1) -> Array:
    return np.random.RandomState(seed).normal(0, spread, shape).astype(np.float32)


def matrix(seed: int, rows: int, columns: int) -> Array:
    """Multiplying by this leaves values about as large as they were."""
    return noise(seed, (rows, columns), 1 / np.sqrt(rows))


def token_rows(repository: str, lengths: list[int]) -> tuple[Array, Array]:
    """The ids and the mask of some prose, in rows that are padded to the longest."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    ids, mask = np.zeros((2, len(lengths), max(lengths)), np.int64)
    for row, length in enumerate(lengths):
        tokenizer.enable_truncation(length)
        ids[row, :length] = tokenizer.encode(" ".join(PROSE.split()[11 * row :])).ids
        mask[row, :length] = 1
    return ids, mask


def encoder_feeds(repository: str) -> list[Feed]:
    """A passage, a ragged batch and a short query."""
    batches = [token_rows(repository, lengths) for lengths in ([128], [22, 9, 21, 16, 20], [9])]
    return [
        {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        for ids, mask in batches
    ]


def pictures(batch: int, height: int, width: int) -> Array:
    """Patches of colour at several scales, with unit variance."""
    total = np.zeros((batch, 3, height, width), np.float32)
    for side in (1, 4, 16, 64):
        patches = noise(side, (batch, 3, height // side + 1, width // side + 1), 0.5)
        total += patches.repeat(side, axis=2).repeat(side, axis=3)[:, :, :height, :width]
    return total


def humming(batch: int, samples: int, rate: int) -> Array:
    """A wavering tone with overtones, at another pitch in each row."""
    seconds = np.arange(samples) / rate
    pitches = np.linspace(110, 240, batch)[:, None]
    angle = 2 * np.pi * pitches * (seconds + 0.002 * np.sin(30 * seconds))
    tone = sum(np.sin(overtone * angle) / overtone for overtone in range(1, 12))
    return np.asarray(0.15 * tone + noise(0, (batch, samples), 0.005), np.float32)


def writing(batch: int, width: int) -> Array:
    """Lines, 48 pixels high, of dark strokes on a light page."""
    strokes = noise(width, (batch, 1, 7, width // 4 + 1)) > 0.4
    strokes[..., ::5] = False  # The gaps between letters.
    page = np.ones((batch, 3, 48, width), np.float32)
    page[:, :, 10:38] -= 2 * strokes.repeat(4, axis=2).repeat(4, axis=3)[..., :width]
    return page
