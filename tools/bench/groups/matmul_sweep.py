"""Seeded random shapes with no tuned entries, against cuBLAS: multiples of 8 from 256 to 8,192."""

import dataclasses
import random

from groups.matmul import product

_random = random.Random(0)


def extent() -> int:
    return _random.randrange(256, 8192 + 1, 8)


ROWS = [
    dataclasses.replace(product(extent(), extent(), extent(), bar=0.8), compiles=False)
    for _ in range(30)
]
