"""Products, named m x n x k. Unless the name says otherwise they are bf16, with b stored [n, k]."""

import dataclasses
from typing import Any

import torch

from launch import Launch
from row import Maker, Row, normal, viewed

FEW_ROWS = 128  # up to here memory is the limit
SUMS = 1e-4  # the tolerance for f32 sums of thousands of terms
TF32_SUMS = 2**-8  # the same, where the factors are rounded to tf32
EDGE = 64  # of the tiled row's tiles


def turned(dtype: str, *shape: int) -> Maker:
    """Of this shape, and stored with its last two axes the other way round."""
    return viewed(normal(dtype, *shape[:-2], shape[-1], shape[-2]), lambda tensor: tensor.mT)


def product(m: int, n: int, k: int, bar: float, note: str = "", dtype: str = "bf16") -> Row:
    return Row(
        f"matmul {m}x{n}x{k}{note and ', '}{note}",
        "matmul",
        {"a": normal(dtype, m, k), "b": turned(dtype, k, n)},
        torch.matmul,
        bar,
        tolerance=SUMS,
        flops=2 * m * n * k if m > FEW_ROWS else 0,
    )


def cube(note: str, bar: float, dtype: str = "bf16", **changes: Any) -> Row:
    return dataclasses.replace(product(4096, 4096, 4096, bar, note, dtype), **changes)


def batched(note: str, a: tuple[int, ...], b: tuple[int, ...], bar: float) -> Row:
    inputs = {"a": normal("bf16", *a, 1024, 1024), "b": turned("bf16", *b, 1024, 1024)}
    one = product(1024, 1024, 1024, bar, note)
    return dataclasses.replace(one, inputs=inputs, flops=64 * one.flops)


def against_cublas(row: Row) -> Row:
    """The row's bar is set against cuBLAS. The neighbours race it against torch.compile too."""
    return dataclasses.replace(row, compiles=False)


def tiled_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    def plain(tiles: torch.Tensor) -> torch.Tensor:
        return tiles.transpose(1, 2).reshape(len(tiles) * EDGE, -1)

    return (plain(a) @ plain(b)).view(len(a), EDGE, -1, EDGE).transpose(1, 2).contiguous()


def gelu_layer(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.addmm(bias, a, b), approximate="tanh")


_SQUARE, _TURNED = normal("bf16", 4096, 4096), turned("bf16", 4096, 4096)
_TILES = normal("bf16", 4096 // EDGE, 4096 // EDGE, EDGE, EDGE)
_LAYER = product(4096, 14336, 4096, 1.0, "gelu_tanh(acc + bias)")
ODD_N = product(4096, 50257, 768, 4.0)
BROADCAST = batched("batches [8, 1] by [1, 8]", (8, 1), (1, 8), 2.0)

ROWS = [
    product(4096, 4096, 4096, 1.0),
    product(8192, 8192, 8192, 1.0),
    product(4096, 14336, 4096, 1.0),
    product(4096, 4096, 14336, 1.0),
    cube("b row-major", 1.0, inputs={"a": _SQUARE, "b": _SQUARE}),
    cube("a column-major", 1.0, inputs={"a": _TURNED, "b": _TURNED}),
    cube("f16", 1.0, "f16"),
    product(1024, 1024, 1024, 0.95),
    product(2048, 2048, 2048, 0.95),
    product(4000, 5000, 3000, 0.95),
    against_cublas(ODD_N),
    product(1, 4096, 4096, 1.1),
    product(1, 14336, 4096, 1.0),
    product(16, 14336, 4096, 1.0),
    product(128, 14336, 4096, 1.0),
    batched("a batch of 64", (64,), (64,), 1.0),
    against_cublas(BROADCAST),
    cube(
        "all tiled [[64, 64]]",
        1.3,
        inputs={"a": _TILES, "b": _TILES},
        peer=tiled_product,
        fields={"tiled": {name: [[EDGE, EDGE]] for name in ("a", "b", "out")}},
    ),
    dataclasses.replace(
        _LAYER,
        inputs={**_LAYER.inputs, "bias": normal("bf16", 14336)},
        peer=gelu_layer,
        fields={"inputs": [{"name": "bias"}], "epilogue": "gelu_tanh(acc + bias)"},
    ),
    cube("tf32", 0.9, "f32", fields={"precision": "tf32"}, tf32=True, tolerance=TF32_SUMS),
    cube("exact f32", 0.85, "f32"),
    cube("the portable kernel", 0.55, fields={"tile": {"kernel": "mma"}}),
]

LAUNCHES = [
    Launch("linear", "linear", lambda m: {"x": [m, 2048], "weight": [4096, 2048]}, 1024),
    Launch("linear, split-K", "linear", lambda n: {"x": [64, 8192], "weight": [8 * n, 8192]}, 128),
    Launch("linear, one wave", "linear", lambda m: {"x": [m, 3072], "weight": [768, 3072]}, 1024),
]
