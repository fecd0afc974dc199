"""Sums along and across rows, and the argmax of a batch of logits."""

from launch import Launch
from row import Row, normal


def total(shape: tuple[int, ...], axis: int | None, bar: float | None = None) -> Row:
    return Row(
        f"sum f32 {list(shape)}, {'all' if axis is None else f'axis {axis}'}",
        "sum",
        {"x": normal("f32", *shape)},
        lambda x: x.sum() if axis is None else x.sum(axis),
        bar,
        fields={"axes": "all" if axis is None else [axis]},
        tolerance=1e-4,  # the terms cancel, and a lone total may happen to be small
    )


ROWS = [
    total((2**26,), None, bar=1.0),
    total((8192, 8192), 1, bar=1.0),
    total((8192, 8192), 0, bar=1.0),
    total((2097152, 32), 1, bar=1.0),
    total((2097152, 32), 0, bar=1.05),
    Row(
        "argmax bf16 [512, 128256]",
        "argmax",
        {"x": normal("bf16", 512, 128256)},
        lambda x: x.argmax(-1),
        bar=1.5,
        fields={"axes": [-1]},
        tolerance=0,
    ),
]

LAUNCHES = [
    Launch("sum", "sum", lambda n: {"x": [n, 1024]}, 64),
    Launch("sum, split", "sum", lambda n: {"x": [2, 1000000 + 8 * n]}, 64),
    Launch("cumsum", "cumsum", lambda n: {"x": [n, 4096]}, 64),
]
