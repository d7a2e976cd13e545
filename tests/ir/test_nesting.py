import random

from relayvm.ir.nesting import Nested


def ancestors(scope):
    found = [scope]
    while found[-1].depth:
        found.append(found[-1].parent)
    return found


def test_jumps_agree_with_walking_up():
    rng, scopes = random.Random(0), [Nested()]
    for _ in range(300):
        scopes.append(Nested(rng.choice(scopes[-4:])))
    for _ in range(500):
        a, b = rng.choices(scopes, k=2)
        assert a.common(b) is next(scope for scope in ancestors(a) if scope in ancestors(b))
        assert a.encloses(b) == (a in ancestors(b))
