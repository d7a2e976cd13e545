"""Rows and weights that are hard on any product that mixes or rounds its terms."""

import numpy as np


def _signs(length, period):
    return np.where(np.arange(length) % period < period / 2, 1.0, -1.0)


def against_the_pairs(depth):
    """Signs under which the products that pairing adds are all positive, and so pile up."""
    signs, pairs = np.ones(depth), depth // 6 * 2
    signs[1:pairs:2] = -1
    return signs


def _with(values, place, value):
    values = values.copy()
    values[place] = value
    return values


def _units(rng, count, decades):
    return 10 ** rng.uniform(-decades, decades, count)


def _levels(rng, x):
    return np.ones(x.shape) * rng.uniform(0.1, 1, (len(x), 1))


def _runs(rng, x):
    starts = rng.integers(x.shape[1], size=(len(x), 1))
    return (np.arange(x.shape[1]) - starts) % x.shape[1] < x.shape[1] // rng.integers(2, 12)


def _on_small_weights(rng, x, weights):
    """Each row is only where one column is smallest."""
    columns = abs(weights.T[np.arange(len(x)) % weights.shape[1]])
    return columns <= np.quantile(columns, rng.choice([0.05, 0.1, 0.2, 0.4]), 1, keepdims=True)


# From normally distributed (rows, depth), and the weights that they will meet.
ROWS = {
    "normal": lambda rng, x, w: x,
    "positive": lambda rng, x, w: abs(x) + 5,
    "rectified": lambda rng, x, w: np.maximum(x, 0),
    "level": lambda rng, x, w: _levels(rng, x),
    **{
        f"period {n}": lambda rng, x, w, n=n: _levels(rng, x) * _signs(x.shape[1], n)
        for n in (2, 3, 4)
    },
    "every other": lambda rng, x, w: _levels(rng, x) * (np.arange(x.shape[1]) % 2),
    "piling": lambda rng, x, w: abs(x) * against_the_pairs(x.shape[1]),
    "level and piling": lambda rng, x, w: _levels(rng, x) * against_the_pairs(x.shape[1]),
    "waves": lambda rng, x, w: np.sin(np.arange(x.shape[1]) * 3 * x[:, :1]),
    "like a column": lambda rng, x, w: w.T[np.arange(len(x)) % w.shape[1]] * np.sign(x[:, :1]),
    "sparse": lambda rng, x, w: x * (rng.random(x.shape) < rng.uniform(0, 0.3, (len(x), 1))),
    "runs": lambda rng, x, w: x * _runs(rng, x),
    "level runs": lambda rng, x, w: _levels(rng, x) * _runs(rng, x),
    "on small weights": lambda rng, x, w: x * _on_small_weights(rng, x, w),
    "level on small weights": lambda rng, x, w: _levels(rng, x) * _on_small_weights(rng, x, w),
    "large on small weights": lambda rng, x, w: x * (1 + 1e3 * _on_small_weights(rng, x, w)),
    "heavy tails": lambda rng, x, w: rng.standard_t(2, x.shape),
    "spikes": lambda rng, x, w: _with(x, np.s_[::7, 5], 1e7),
    "truth values": lambda rng, x, w: x > 0.5,
    "integers": lambda rng, x, w: np.rint(300 * x),
    "one-hot": lambda rng, x, w: x == x.max(1, keepdims=True),
    "zero rows": lambda rng, x, w: _with(x, np.s_[::3], 0),
    "any scale": lambda rng, x, w: x * _units(rng, (len(x), 1), 17),
    "any units": lambda rng, x, w: x * _units(rng, x.shape[1], 6),
    "squares near overflow": lambda rng, x, w: x * 2.0**64 / x.shape[1] ** 0.5,
    "near overflow": lambda rng, x, w: x * 1e33 / max(abs(w).max(), 1),
    "squares near underflow": lambda rng, x, w: x * 2.0**-50 / x.shape[1] ** 0.5,
    "subnormal": lambda rng, x, w: x * 1e-40,
    "infinities": lambda rng, x, w: _with(
        _with(x, np.s_[::9, -1], np.inf), np.s_[::18, 0], -np.inf
    ),
    "NaN": lambda rng, x, w: _with(x, np.s_[4::11, x.shape[1] // 2], np.nan),
}

# From normally distributed (depth, units).
WEIGHTS = {
    "normal": lambda rng, w: w / 30,
    "positive": lambda rng, w: abs(w),
    "level": lambda rng, w: _levels(rng, w.T).T,
    "nearly level": lambda rng, w: 1 + w / 100,
    "two values": lambda rng, w: np.sign(w) * _levels(rng, w.T).T,
    "alternating": lambda rng, w: abs(w) * _signs(len(w), 2)[:, None],
    "piling": lambda rng, w: abs(w) * against_the_pairs(len(w))[:, None],
    "level and piling": lambda rng, w: (_levels(rng, w.T) * against_the_pairs(len(w))).T,
    "cosines": lambda rng, w: np.cos(np.outer(np.arange(len(w)) + 0.5, w[0])),
    "rank one": lambda rng, w: np.outer(w[:, 0], w[0]),
    "rank four": lambda rng, w: w[:, :4] @ w[:4],
    "heavy tails": lambda rng, w: rng.standard_t(4, w.shape),
    "an outlier": lambda rng, w: _with(w, np.s_[3, 5], 4 * len(w) ** 0.5),
    "a tenth pruned": lambda rng, w: w * (rng.random(w.shape) > 0.1),
    "half pruned": lambda rng, w: w * (rng.random(w.shape) > 0.5),
    "a light stretch": lambda rng, w: w * _with(np.ones(w.shape), np.s_[: len(w) // 5, ::2], 0.07),
    "triangular": lambda rng, w: np.tril(w),
    "dead columns": lambda rng, w: _with(w, np.s_[:, ::5], 0),
    "dead depths": lambda rng, w: _with(w, np.s_[::4], 0),
    "any scale": lambda rng, w: w * _units(rng, w.shape[1], 9),
    "any units": lambda rng, w: w * _units(rng, (len(w), 1), 6),
    "vanishing depths": lambda rng, w: w * _with(np.ones((len(w), 1)), np.s_[::9], 1e-30),
    "huge": lambda rng, w: w * 1e15,
    "tiny": lambda rng, w: w * 1e-36,
    "subnormal": lambda rng, w: w * 1e-41,
    "integers": lambda rng, w: np.rint(20 * w),
    "not finite": lambda rng, w: _with(w, np.s_[[1, 2], [3, 4]], [np.inf, np.nan]),
}


def weights(name, depth, units):
    rng = np.random.default_rng([depth, units])
    return WEIGHTS[name](rng, rng.normal(size=(depth, units))).astype("float32")


def rows(name, count, weights):
    rng = np.random.default_rng(count)
    finite = np.nan_to_num(weights.astype(float), posinf=0)
    return ROWS[name](rng, rng.normal(size=(count, len(weights))), finite).astype("float32")
