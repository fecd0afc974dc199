"""Seeded 16-bit layers of 150 to 2,500 rows, whose few waves make the choice of tile matter."""

import random

from call_row import row_of
from corpus import Call
from row import Row

_random = random.Random(20270102)


def layer() -> Row:
    m, n, k = _random.randint(150, 2500), 128 * _random.randint(4, 32), 128 * _random.randint(6, 64)
    shapes = {"x": [m, k], "weight": [n, k]}
    call = Call("linear", _random.choice(["bf16", "f16"]), {"shapes": shapes})
    return row_of(call.title(), call)


ROWS = [layer() for _ in range(30)]
