"""Times one-threaded rivals in turn, in processor time, and keeps the best of each."""

import math
import time
from collections.abc import Callable, Mapping


def best_seconds(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each rival runs twice a round, since the others have just emptied the caches."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, call in rivals.items():
            for _ in range(2):
                start = time.process_time()
                call()
                best[name] = min(best[name], time.process_time() - start)
    return best
