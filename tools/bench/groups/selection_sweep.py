"""The same ops as the group "selection", on shapes that `--seed` draws."""

import math
import random
from collections.abc import Iterator

from corpus import chosen_seed
from groups.selection import cumsum, ordered, sample, scatter_add
from row import Row

_BAR = 0.95
_DRAW = random.Random(chosen_seed())


def _between(low: int, high: int, step: int = 1) -> int:
    """Every power of two is as likely."""
    drawn = math.exp(_DRAW.uniform(math.log(low), math.log(high)))
    return max(round(drawn / step), 1) * step


def _matrix(elements: int, shortest: int, longest: int, step: int) -> tuple[int, int]:
    length = _between(shortest, longest, step)
    return max(_between(elements // 16, elements) // length, 1), length


def _rows(dtype: str, step: int) -> Iterator[Row]:
    """Lengths are multiples of `step`, so 1 leaves most rows off alignment."""
    vocabulary = _between(32000, 262144, step)
    yield ordered("top_k", (_between(1, 256), vocabulary), _between(5, 1000), _BAR, dtype)
    yield ordered("top_k", _matrix(2**22, 32, 512, step), _between(2, 16), _BAR, dtype)
    yield ordered("top_k", _matrix(2**24, 1024, 16384, step), _between(4, 512), _BAR, dtype)
    yield sample(_between(1, 512), _BAR, vocabulary, dtype)
    for lengths in (8, 256), (256, 8192), (8192, 2**22):
        shape = _matrix(2**23, *lengths, step)
        yield ordered("sort", shape, shape[1], _BAR, dtype)
    for lengths in (8, 4096), (4096, 2**18), (2**18, 2**26):
        yield cumsum(_matrix(2**26, *lengths, step), -1, _BAR, dtype)
    for widths in (8, 512), (512, 2**15):
        yield cumsum(_matrix(2**25, *widths, step), 0, _BAR, dtype)
    yield cumsum((_between(2, 64), _between(64, 2048), _between(64, 512, step)), 1, _BAR, dtype)
    count, width = _matrix(2**25, 1, 4096, step)
    yield scatter_add(count, _between(max(count // 64, 1), count), width, _BAR)


ROWS = [row for kind in (("f32", 8), ("bf16", 8), ("f32", 1), ("f16", 1)) for row in _rows(*kind)]
