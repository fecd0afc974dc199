"""Quantised products, named m x n x k, with bf16 results; and the quantisers.

A product races the rivals that its bar is set against. kiln's error against float64 on the
dequantised values may be twice that of PyTorch's product. The quantisers have no peer worth a bar:
their target is a rate, 2.8 TB/s on an H100.
"""

import functools
import importlib.util
from collections.abc import Callable, Sequence

import torch

import quantized_peers as peers
from groups.elementwise import swiglu
from groups.matmul import FEW_ROWS
from groups.rowwise import rms_norm
from launch import Launch
from quantized_peers import Factor
from results import WrongResultError
from row import DEVICE, Maker, Peer, Row, normal

HAS_HUMMING = importlib.util.find_spec("humming") is not None
INT4PACK_ROWS = 256  # past this, PyTorch's 4-bit kernel is many times slower than cuBLAS in bf16

FP8_SCALINGS = {
    "one scale": (Factor("f8_e4m3", (0, 0)), Factor("f8_e4m3", (0, 0))),
    "row scales": (Factor("f8_e4m3", (1, 0)), Factor("f8_e4m3", (1, 0))),
    "blocks of 128": (Factor("f8_e4m3", (1, 128)), Factor("f8_e4m3", (128, 128))),
}
INT8 = Factor("i8", (1, 0))
U4 = Factor("u4", (1, peers.U4_GROUP), "bf16")
WEIGHTS_ALONE = {  # each with its bar against cuBLAS in bf16
    "fp8 weights": (Factor("f8_e4m3", (1, 0)), 1.85),
    "int8 weights": (INT8, 1.85),
    "MXFP4": (Factor("f4_e2m1", (1, 32), "e8m0"), 2.6),
    "NVFP4": (Factor("f4_e2m1", (1, 16), "f8_e4m3", global_scale=True), 2.6),
    "u4 in groups of 32": (Factor("u4", (1, 32), "bf16"), 2.6),
}

Shape = tuple[int, int, int]


def product(
    note: str,
    shape: Shape,
    bar: float,
    factors: tuple[Factor | None, Factor],
    peer: Peer,
    rivals: dict[str, Peer],
) -> Row:
    (m, n, k), (left, right) = shape, factors

    def dequantized(*inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight, *scales = inputs
        values = left.values(x, scales.pop(0)) if left else x.double()
        return values, right.values(weight, *scales)

    def peer_or_cublas(*inputs: torch.Tensor) -> torch.Tensor:
        try:
            return peer(*inputs)
        except RuntimeError:
            x, weight = dequantized(*inputs)
            return torch.nn.functional.linear(x.to(torch.bfloat16), weight.to(torch.bfloat16))

    inputs = {"x": left.codes(m, k) if left else normal("bf16", m, k), "weight": right.codes(n, k)}
    quantized = {"x": left.fields()} if left else {}
    return Row(
        f"linear {m}x{n}x{k}, {note}",
        "linear",
        inputs | (left.scales("x", m, k) if left else {}) | right.scales("weight", n, k),
        peer_or_cublas,
        bar,
        fields={"quantized": quantized | {"weight": right.fields()}},
        flops=2 * m * n * k if m > FEW_ROWS else 0,
        rivals=rivals,
        exact=lambda *inputs: torch.nn.functional.linear(*dequantized(*inputs)),
        compiles=False,
        peer_races=False,
    )


def fp8(shape: Shape, bar: float, scaling: str) -> Row:
    """With few rows every scaling has one bar, so the plainest races too."""
    rivals: dict[str, Peer] = {"_scaled_mm": peers.scaled_mm}
    if shape[0] <= FEW_ROWS and scaling != "one scale":
        rivals["_scaled_mm, one scale"] = peers.scaled_mm_with_one_scale
    return product(f"fp8, {scaling}", shape, bar, FP8_SCALINGS[scaling], peers.scaled_mm, rivals)


def int8(shape: Shape, bar: float) -> Row:
    return product("int8", shape, bar, (INT8, INT8), peers.scaled_int_mm, {"_int_mm": peers.int_mm})


def u4(shape: Shape, bar: float) -> Row:
    cublas = functools.partial(peers.cublas_bf16, U4)
    rivals: dict[str, Peer] = (
        {"Humming": functools.partial(peers.humming, U4)} if HAS_HUMMING else {}
    )
    if shape[0] <= INT4PACK_ROWS:
        rivals["_weight_int4pack_mm"] = peers.int4pack_mm
    return product("u4", shape, bar, (None, U4), cublas, rivals or {"cuBLAS bf16": cublas})


def weights_alone(shape: Shape, note: str) -> Row:
    factor, bar = WEIGHTS_ALONE[note]
    cublas = functools.partial(peers.cublas_bf16, factor)
    return product(note, shape, bar, (None, factor), cublas, {"cuBLAS bf16": cublas})


TOKENS, COLUMNS = 16384, 4096
_WHOLE, _ONE_ROW = normal("bf16", TOKENS, COLUMNS), normal("bf16", COLUMNS)
LARGEST_CODES = {"f8_e4m3": 448, "i8": 127}


def _blocks(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """[bands, rows of a block, blocks, columns of a block]."""
    return values.view(len(scale), TOKENS // len(scale), scale.shape[1], -1)


def _require_quantized(
    factor: Factor, values: torch.Tensor, codes: torch.Tensor, *scales: torch.Tensor
) -> None:
    """The scales are those of the blocks, and each code is within half a step of its value."""
    blocks, scale = _blocks(values, scales[0]), scales[0].double()
    above, below = (side.amax((1, 3)).clamp(min=0) for side in (blocks, -blocks))
    step = scale[:, None, :, None]
    decoded = _blocks(factor.values(codes, scale), scale)
    if factor.format == "u4":
        due = (above + below) / 15
        decoded += (peers.U4_ZERO - scales[1].double())[:, None, :, None] * step
    else:
        due = torch.maximum(above, below) / LARGEST_CODES[factor.format]
    half_step = (blocks.abs() / 16).maximum(step / 1024) if factor.format == "f8_e4m3" else step / 2
    if not ((scale - due).abs() <= 1e-5 * due).all():
        raise WrongResultError("a scale is not that of its block")
    if not ((decoded - blocks).abs() <= 1.001 * half_step).all():
        raise WrongResultError("a code is not the nearest to its value")


def quantizer(
    op: str, factor: Factor, inputs: dict[str, Maker], plain: Callable[..., torch.Tensor]
) -> Row:
    """The outputs other than `out` are among the row's inputs, after those of the plain op."""
    (scale,) = factor.scales("", TOKENS, COLUMNS).values()
    outputs = {"scale": scale} | ({"zero": scale} if factor.format == "u4" else {})
    outputs |= {"sum": _WHOLE} if "residual" in inputs else {}

    def check(given: Sequence[torch.Tensor], out: torch.Tensor) -> None:
        values = plain(*(each.double() for each in given[: len(inputs)]))
        _require_quantized(factor, values, out, *given[len(inputs) :])

    def codes(*_inputs: torch.Tensor) -> torch.Tensor:
        columns = COLUMNS // 2 if factor.format == "u4" else COLUMNS
        return torch.empty((TOKENS, columns), dtype=torch.uint8, device=DEVICE)

    return Row(
        f"{op} bf16 [{TOKENS}, {COLUMNS}], block {list(factor.block)}",
        op,
        inputs | outputs,
        codes,
        fields={"block": list(factor.block)},
        rivals={"a cast to fp8": lambda x, *_others: x.to(torch.float8_e4m3fn)},
        compiles=False,
        peer_races=False,
        check=check,
    )


_FP8_QUANTIZERS: dict[str, tuple[dict[str, Maker], Callable[..., torch.Tensor]]] = {
    "quantize_fp8": ({"x": _WHOLE}, lambda x: x),
    "rms_norm_quantize_fp8": ({"x": _WHOLE, "weight": _ONE_ROW}, rms_norm),
    "add_rms_norm_quantize_fp8": (
        {"x": _WHOLE, "residual": _WHOLE, "weight": _ONE_ROW},
        lambda x, residual, weight: rms_norm(x + residual, weight),
    ),
    "swiglu_quantize_fp8": ({"x": _WHOLE, "gate": _WHOLE}, swiglu),
}
_PLAIN = _FP8_QUANTIZERS["quantize_fp8"]
_LARGE = [(4096, 4096, 4096), (4096, 14336, 4096), (8192, 8192, 8192)]

ROWS = [
    *(fp8((m, 14336, 4096), 1.05, scaling) for scaling in FP8_SCALINGS for m in (1, 16, 128)),
    *(fp8(shape, 1.0, "row scales") for shape in _LARGE),
    *(fp8(shape, 1.1, "blocks of 128") for shape in [*_LARGE, (4096, 7168, 16384)]),
    int8((32, 14336, 4096), 1.2),
    int8((4096, 4096, 4096), 1.7),
    u4((1, 4096, 4096), 1.2),
    u4((1, 4096, 14336), 1.2),
    *(
        u4((m, 14336, 4096), bar)
        for m, bar in [(1, 1.2), (16, 1.2), (64, 1.1), (256, 1.0), (4096, 1.0)]
    ),
    *(weights_alone((m, 14336, 4096), note) for note in WEIGHTS_ALONE for m in (1, 16)),
    *(
        quantizer(op, Factor("f8_e4m3", block), *parts)
        for op, parts in _FP8_QUANTIZERS.items()
        for block in [(1, 0), (1, 128)]
    ),
    quantizer("quantize_fp8", Factor("f8_e4m3", (128, 128)), *_PLAIN),
    quantizer("quantize_fp8", Factor("f8_e4m3", (0, 0)), *_PLAIN),
    quantizer("quantize_int8", INT8, *_PLAIN),
    quantizer("quantize_u4", Factor("u4", (1, 128)), *_PLAIN),
]

LAUNCHES = [
    Launch(
        "linear, 4-bit weights",
        "linear",
        lambda m: {"x": [m, 2048], "weight": [4096, 1024], "weight_scale": [4096, 16]},
        16,
        {"quantized": {"weight": U4.fields()}},
    ),
    Launch(
        "linear, fp8 by block",
        "linear",
        lambda m: {
            "x": [m, 2048],
            "weight": [4096, 2048],
            "x_scale": [m, 16],
            "weight_scale": [32, 16],
        },
        1024,
        {
            "quantized": {
                "x": {"format": "f8_e4m3", "block": [1, 128]},
                "weight": {"format": "f8_e4m3", "block": [128, 128]},
            }
        },
    ),
    Launch("quantize_fp8", "quantize_fp8", lambda n: {"x": [n, 4096]}, 64, {"block": [1, 128]}),
]
