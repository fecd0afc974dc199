"""What batch_invariant costs in each family, against the same op without it."""

import dataclasses
from typing import Any

import groups
import kiln
from call_row import row_of
from corpus import Call
from groups.serving_sweep import DECODE, PREFILL, decode, paged
from row import Row

INVARIANT_BAR = 0.75
SAMPLED = {"quantized": 5, "conv": 2, "group_norm": 1, "pool": 2, "experts": 2, "selection": 3}


def invariant(row: Row) -> Row:
    return dataclasses.replace(
        row,
        name=f"batch_invariant: {row.name}",
        bar=INVARIANT_BAR,
        fields={**row.fields, "batch_invariant": True},
        rivals={},
        rival_ops={"default kiln": lambda: kiln.load(row.op, **row.fields)},
        compiles=False,
        peer_races=False,
    )


def plain(op: str, fields: dict[str, Any] | None = None, **shapes: list[int]) -> Row:
    call = Call(op, "bf16", {"shapes": shapes}, fields or {})
    return row_of(call.title(), call)


def spread(group: str, count: int) -> list[Row]:
    rows = [row for row in groups.rows(group).values() if not row.program]
    return rows[:: len(rows) // count][:count]


_DEFAULT_ROWS = [
    DECODE,
    PREFILL,
    *(
        paged(f"decode, {count} of {keys:,}", decode([keys] * count))
        for count, keys in [(1, 3000), (1, 32768), (6, 10000)]
    ),
    *(plain("linear", x=[m, 4096], weight=[n, 4096]) for m in (1, 64, 2048) for n in (4096, 14336)),
    plain("linear", x=[1, 4096], weight=[1024, 4096]),
    *(plain("rms_norm", x=[rows, 4096], weight=[4096]) for rows in (8, 8192)),
    plain("softmax", {"axis": -1}, x=[64, 128256]),
    plain("sum", {"axes": [-1]}, x=[16, 2**20]),
    plain("sum", {"axes": [1]}, x=[64, 512, 768]),
    *(row for group, count in SAMPLED.items() for row in spread(group, count)),
]
ROWS = [invariant(row) for row in _DEFAULT_ROWS]
