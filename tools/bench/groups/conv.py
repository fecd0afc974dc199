"""Convolutions in bf16, against cuDNN with its search on."""

import functools

import torch

from groups.matmul import SUMS
from launch import Launch
from row import Maker, Row, channels_last, normal

functional = torch.nn.functional


def squares(batch: int, channels: int, extent: int) -> Maker:
    return channels_last("bf16", batch, channels, extent, extent)


def _block(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, skip: torch.Tensor
) -> torch.Tensor:
    return torch.relu(functional.conv2d(x, weight, bias, padding=1) + skip)


def _causal(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.silu(functional.conv1d(x, weight, padding=3, groups=len(weight))[..., :-3])


def layer(
    batch: int, channels: int, extent: int, out: int, size: int, bar: float, **fields: int
) -> Row:
    stride, groups = fields.get("stride", 1), fields.get("groups", 1)
    places = ((extent + 2 * fields.get("padding", 0) - size) // stride + 1) ** 2
    return Row(
        f"conv {batch}x{channels}x{extent}x{extent} to {out}, {size}x{size}"
        + f", stride {stride}" * (stride > 1)
        + ", depthwise" * (groups > 1),
        "conv",
        {
            "x": squares(batch, channels, extent),
            "weight": squares(out, channels // groups, size),
        },
        functools.partial(functional.conv2d, **fields),
        bar,
        fields,
        tolerance=SUMS,
        flops=2 * batch * places * out * channels * size**2 * (groups == 1),
    )


def transposed_layer(batch: int, channels: int, extent: int, out: int, size: int) -> Row:
    """It doubles each extent."""
    fields = {"stride": 2, "padding": (size - 1) // 2, "output_padding": size % 2}
    return Row(
        f"conv_transpose {batch}x{channels}x{extent}x{extent} to {out}, {size}x{size}, stride 2",
        "conv_transpose",
        {
            "x": squares(batch, channels, extent),
            "weight": squares(channels, out, size),
        },
        functools.partial(functional.conv_transpose2d, **fields),
        fields=fields,
        tolerance=SUMS,
        flops=2 * batch * extent**2 * out * channels * size**2,
    )


ROWS = [
    layer(128, 64, 56, 64, 3, 1.1, padding=1),
    layer(128, 256, 14, 256, 3, 1.0, padding=1),
    layer(128, 128, 56, 128, 3, 1.0, padding=1, stride=2),
    layer(1, 256, 512, 256, 3, 0.95, padding=1),
    layer(128, 3, 224, 64, 7, 4, padding=3, stride=2),
    layer(64, 3, 224, 768, 16, 9, stride=16),
    layer(64, 192, 28, 192, 7, 2, padding=3, groups=192),
    Row(
        "conv 128x256x14x14 to 256, 3x3, with bias, a residual and relu",
        "conv",
        {
            "x": squares(128, 256, 14),
            "weight": squares(256, 256, 3),
            "bias": normal("bf16", 256),
            "skip": squares(128, 256, 14),
        },
        _block,
        fields={"padding": 1, "inputs": [{"name": "skip"}], "epilogue": "relu(acc + skip)"},
        tolerance=SUMS,
    ),
    Row(
        "conv 8x4096x2048, causal depthwise of width 4, with silu",
        "conv",
        {"x": normal("bf16", 8, 4096, 2048), "weight": normal("bf16", 4096, 1, 4)},
        _causal,
        6,
        {"groups": 4096, "padding": [[3, 0]], "epilogue": "silu(acc)"},
    ),
    transposed_layer(32, 256, 32, 128, 4),
    transposed_layer(32, 256, 32, 128, 3),
    transposed_layer(16, 512, 28, 256, 2),
    transposed_layer(32, 128, 64, 64, 4),
    transposed_layer(32, 64, 64, 3, 4),
]


def _launch_shapes(groups: int, height: int) -> dict[str, list[int]]:
    return {"x": [2, 64, height, 14], "weight": [64, 64 // groups, 3, 3]}


LAUNCHES = [
    Launch(
        name,
        "conv",
        functools.partial(_launch_shapes, groups),
        14,
        {"padding": 1, "groups": groups},
        channels_last=True,
    )
    for name, groups in [("conv", 1), ("conv, depthwise", 64)]
]
