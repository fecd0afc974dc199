"""Normalisations, which are expressions over rows."""

import torch

from row import Row, normal

ROWS = [
    Row(
        "rms_norm bf16 [16384, 4096]",
        "rms_norm",
        {"x": normal("bf16", 16384, 4096), "weight": normal("bf16", 4096)},
        lambda x, weight: torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5),
        bar=1.0,
    ),
]
