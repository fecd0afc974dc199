"""Grouped products in bf16, against torch._grouped_mm."""

import functools
import itertools
from collections.abc import Sequence

import torch

from launch import Launch
from row import DEVICE, Row, normal


def _starts(groups: int, rows: int, skewed: bool) -> torch.Tensor:
    """Under skewed routing, an expert's share falls with its rank, by Zipf's law."""
    shares = torch.ones(groups) / (1 + torch.randperm(groups) * skewed)
    counts = torch.multinomial(shares, rows, replacement=True).bincount(minlength=groups)
    starts = torch.zeros([groups + 1], dtype=torch.int32, device=DEVICE)
    starts[1:] = counts.cumsum(0)
    return starts


def _peer(x: torch.Tensor, weight: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    return torch._grouped_mm(x, weight.mT, starts[1:])


def _exact(x: torch.Tensor, weight: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    spans = zip(itertools.pairwise(starts.tolist()), weight, strict=True)
    return torch.cat([x[first:end].double() @ own.double().T for (first, end), own in spans])


def _bytes(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
    x, weight, starts = inputs
    return int(x.nbytes + out.nbytes + weight[0].nbytes * starts.diff().count_nonzero())


def grouped(groups: int, n: int, k: int, rows: int, bar: float, skewed: bool) -> Row:
    return Row(
        f"grouped_linear {groups} of {n}x{k}, {rows} rows{', skewed' * skewed}",
        "grouped_linear",
        {
            "x": normal("bf16", rows, k),
            "weight": normal("bf16", groups, n, k),
            "group_starts": functools.partial(_starts, groups, rows, skewed),
        },
        _peer,
        bar,
        bytes_moved=_bytes,
        flops=2 * rows * n * k if rows > 128 * groups else 0,
        exact=_exact,
        compiles=False,
    )


ROWS = [
    grouped(*sizes, skewed)
    for sizes in [
        (128, 1536, 2048, 8, 1.4),
        (128, 1536, 2048, 512, 1.05),
        (128, 1536, 2048, 32768, 1.15),
        (128, 2048, 768, 32768, 1.15),
        (8, 14336, 4096, 8192, 1.0),
    ]
    for skewed in (False, True)
]

LAUNCHES = [
    Launch(
        "moe_linear",
        "moe_linear",
        lambda n: {"x": [n, 1, 1024], "weight": [16, 768, 1024], "expert_ids": [n, 4]},
        64,
    ),
    Launch(
        "grouped_linear",
        "grouped_linear",
        lambda n: {"x": [4 * n, 1024], "weight": [16, 768, 1024], "group_starts": [17]},
        256,
    ),
]
