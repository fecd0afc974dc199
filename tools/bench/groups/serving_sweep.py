"""Paged attention.

FlashInfer races where it is installed, and compiles for minutes on first use. Without it, a row has
no bar and races kiln's own dense attention on sequences of equal lengths.
"""

import dataclasses
import functools
import importlib.util
import random
from collections.abc import Sequence
from typing import Any

import torch

from paged_batch import LATENT, LATENT_V, Batch
from row import Peer, Row

HAS_FLASHINFER = importlib.util.find_spec("flashinfer") is not None
COUNT, SEEDED_BAR = 30, 0.95
BUSY_ROWS = 64  # for each key head; with more, arithmetic is the limit


@dataclasses.dataclass(frozen=True)
class LatentRow(Row):
    def arguments(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        given = super().arguments(inputs)
        return given | {"v": given["k"][..., :LATENT_V]}


def paged(name: str, batch: Batch, bar: float | None = None, dense_bar: float | None = None) -> Row:
    rivals: dict[str, Peer] = {"dense kiln": batch.dense_kiln}
    if bar and HAS_FLASHINFER:
        rivals = {
            f"FlashInfer {each}": functools.partial(batch.flashinfer, each)
            for each in ("fa2", "fa3")
        }
    busy = max(batch.queries) * batch.heads[0] // batch.heads[1] > BUSY_ROWS
    return (LatentRow if batch.d == LATENT else Row)(
        name,
        "paged_attention",
        batch.inputs(),
        batch.empty_result,
        dense_bar or (bar if HAS_FLASHINFER else None),
        fields={"quantized": {each: {"format": "f8_e4m3"} for each in "kv"}} if batch.fp8 else {},
        bytes_moved=batch.bytes_moved,
        flops=batch.flops() if busy else 0,
        rivals=rivals,
        compiles=False,
        peer_races=False,
        check=batch.require_right,
    )


def decode(keys: Sequence[int], **options: Any) -> Batch:
    return Batch((1,) * len(keys), tuple(keys), **options)


_random = random.Random(0)


def seeded(number: int) -> Row:
    heads = _random.choice([(32, 8), (28, 4), (64, 8), (16, 16), (16, 2), (40, 8)])
    d, longest = _random.choice([64, 96, 128, 128, 256]), _random.choice([1000, 4000, 16000])
    decoding = [_random.randint(1, longest) for _ in range(_random.choice([0, 4, 16, 48]))]
    prompts = [
        _random.randint(2, 2000) for _ in range(_random.choice([0, 1, 6] if decoding else [1, 6]))
    ]
    keys = [*decoding, *(length + _random.choice([0, longest // 4]) for length in prompts)]
    name = f"{number}: {len(decoding)} decode, {len(prompts)} prefill, {heads[0]}/{heads[1]} of {d}"
    return paged(name, Batch((*[1] * len(decoding), *prompts), tuple(keys), heads, d), SEEDED_BAR)


_SPREAD = tuple(100 + 3900 * index // 63 for index in range(64))
_PROMPTS = 1, 17, 64, 130, 256, 333, 512, 640, 777, 1024, 1100, 1400, 1768, 2048, 2800, 3514
DECODE = paged("decode, 64 of 100 to 4,000", decode(_SPREAD), 1.08)
PREFILL = paged("prefill, 16 of 1 to 3,514", Batch(_PROMPTS, _PROMPTS), 1.2)

ROWS = [
    DECODE,
    paged("decode, 64 of 100 to 4,000, fp8", decode(_SPREAD, fp8=True), 1.6),
    PREFILL,
    paged("prefill, 16 of 1 to 3,514, fp8", Batch(_PROMPTS, _PROMPTS, fp8=True)),
    paged(
        "that decode and 2,048 queries on 4,096", Batch((*[1] * 64, 2048), (*_SPREAD, 4096)), 1.4
    ),
    paged("decode, 100,000 among 63 of 100", decode([100_000, *[100] * 63])),
    *(
        paged(
            f"decode, 32 of 4,096, pages of {size}",
            decode([4096] * 32, page_size=size),
            dense_bar=bar,
        )
        for size, bar in [(1, 0.85), (16, 0.95), (256, 0.98)]
    ),
    *(
        paged(
            f"latent, 64 of 4,096, {heads} heads",
            decode([4096] * 64, heads=(heads, 1), d=LATENT, page_size=64),
        )
        for heads in (16, 128)
    ),
    *map(seeded, range(COUNT)),
]
