"""A diffusion model's group norm, in both memory formats."""

import torch

from launch import Launch
from row import Maker, Row, channels_last, normal

_GROUPS = 32


def _with_silu(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(torch.nn.functional.group_norm(x, _GROUPS, weight, bias))


def _row(layout: str, x: Maker, bar: float | None = None) -> Row:
    return Row(
        f"group_norm silu bf16 [2, 320, 128, 128], {layout}",
        "group_norm",
        {"x": x, "weight": normal("bf16", 320), "bias": normal("bf16", 320)},
        _with_silu,
        bar,
        fields={"groups": _GROUPS, "epilogue": "silu(acc)"},
    )


ROWS = [
    _row("channels last", channels_last("bf16", 2, 320, 128, 128), bar=1.4),
    _row("channels first", normal("bf16", 2, 320, 128, 128)),
]

LAUNCHES = [
    Launch(
        "group_norm",
        "group_norm",
        lambda n: {"x": [1, 320, 8, n], "weight": [320], "bias": [320]},
        8,
        {"groups": _GROUPS},
    ),
]
