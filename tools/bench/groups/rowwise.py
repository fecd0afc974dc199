"""Normalisations, which are expressions over rows."""

import torch

from launch import Launch
from row import Row, normal

EPS = 1e-5  # the norms' default


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPS)


_ROWS, _ONE_ROW = normal("bf16", 16384, 4096), normal("bf16", 4096)

ROWS = [
    Row(
        "rms_norm bf16 [16384, 4096]",
        "rms_norm",
        {"x": _ROWS, "weight": _ONE_ROW},
        rms_norm,
        bar=1.0,
    ),
    Row(
        "layer_norm bf16 [16384, 4096]",
        "layer_norm",
        {"x": _ROWS, "weight": _ONE_ROW, "bias": _ONE_ROW},
        lambda x, weight, bias: torch.nn.functional.layer_norm(x, weight.shape, weight, bias),
    ),
]

LAUNCHES = [
    Launch(
        "layer_norm", "layer_norm", lambda n: {"x": [n, 4096], "weight": [4096], "bias": [4096]}, 64
    ),
]
