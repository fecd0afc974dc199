"""Pools in bf16: small windows in both layouts, and global averages."""

import functools

import torch

from launch import Launch
from row import Row, channels_last, normal

Shape = tuple[int, int, int, int]
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}


def pool(op: str, shape: Shape, last: bool, bar: float | None = None, **fields: int) -> Row:
    x = channels_last("bf16", *shape) if last else normal("bf16", *shape)
    size, stride = fields["kernel_size"], fields.get("stride", fields["kernel_size"])
    layout = "last" if last else "first"
    return Row(
        f"{op} {size}x{size}, stride {stride}, {list(shape)}, channels {layout}",
        op,
        {"x": x},
        functools.partial(getattr(torch.nn.functional, f"{op}2d"), **fields),
        bar,
        fields,
        tolerance=0 if op == "max_pool" else 1e-5,
    )


ROWS = [
    pool("max_pool", (128, 64, 112, 112), True, 1.0, **STEM),
    pool("max_pool", (128, 64, 112, 112), False, None, **STEM),
    *(
        pool(op, shape, last, None, **fields)
        for op, shape, fields in [
            ("max_pool", (32, 256, 40, 40), {"kernel_size": 5, "stride": 1, "padding": 2}),
            ("avg_pool", (128, 128, 56, 56), {"kernel_size": 2}),
            ("avg_pool", (128, 2048, 7, 7), {"kernel_size": 7}),
            ("avg_pool", (1, 64, 512, 512), {"kernel_size": 512}),
        ]
        for last in (True, False)
    ),
]

LAUNCHES = [Launch("max_pool", "max_pool", lambda n: {"x": [n, 8, 16, 16]}, 8, STEM)]
