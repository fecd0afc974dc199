"""Embedding lookups with wide, middling and narrow rows."""

from collections.abc import Sequence

import torch

from launch import Launch
from row import Row, indices, normal


def lookup_bytes(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
    """The ids, and each row that is read and then written. The rest of the table is not touched."""
    return int(inputs[0].nbytes + 2 * out.nbytes)


def lookup(rows: int, width: int, count: int, bar: float | None = None) -> Row:
    return Row(
        f"embedding f16 [{rows}, {width}], {count} ids",
        "embedding",
        {"ids": indices(rows, count), "table": normal("f16", rows, width)},
        torch.nn.functional.embedding,
        bar,
        tolerance=0,
        bytes_moved=lookup_bytes,
    )


ROWS = [
    lookup(128256, 4096, 16384, bar=1.0),
    lookup(50257, 768, 65536, bar=1.0),
    lookup(4000000, 64, 2**20, bar=1.0),
]

LAUNCHES = [
    Launch("embedding", "embedding", lambda n: {"ids": [n], "table": [32000, 1024]}, 64),
]
