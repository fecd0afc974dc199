"""The calls that get timed."""

import json
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

ELEMENT_BYTES = {"u8": 1, "bf16": 2, "f32": 4, "f64": 8}


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    padding: int = 0  # elements after each row
    dtype: str = ""  # where it is not the call's
    axes: tuple[int, ...] = ()  # the order in which the op sees them, where it is not as stored

    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] + self.padding)


class Call(NamedTuple):
    op: str
    fields: str  # JSON
    dtype: str
    operands: tuple[Operand, ...]
    cold: bool = False  # its operands come from memory, and not from the L2 cache
    number: tuple[int, float] | None = None  # a place in the table, and the value to plan with

    def bytes(self) -> int:
        return sum(
            math.prod(each.stored_shape()) * ELEMENT_BYTES[each.dtype or self.dtype]
            for each in self.operands
        )

    def with_fields(self, **fields: object) -> "Call":
        return self._replace(fields=json.dumps(json.loads(self.fields) | fields))


Timer = Callable[[list[Call]], list[float]]  # it gives microseconds


def time_each_once(lists: Iterable[list[Call]], time: Timer) -> dict[Call, float]:
    calls = list(dict.fromkeys(call for each in lists for call in each))
    return dict(zip(calls, time(calls), strict=True))


def plain(op: str, dtype: str, operands: tuple[Operand, ...]) -> Call:
    return Call(op, "{}", dtype, operands, cold=True)


def linear(
    m: int, n: int, k: int, tile: dict[str, int | str], dtype: str = "bf16", **options: int
) -> Call:
    """`options` are cold, constant_weight, and the paddings k_padding and out_padding."""
    fields = {"tile": tile, "constant_weight": bool(options.get("constant_weight"))}
    padding = options.get("k_padding", 0)
    operands = (
        Operand("x", (m, k), padding),
        Operand("weight", (n, k), padding),
        Operand("out", (m, n), options.get("out_padding", 0)),
    )
    return Call("linear", json.dumps(fields), dtype, operands, bool(options.get("cold")))


def four_bit_linear(m: int, n: int, k: int, tile: dict[str, int | str], group: int) -> Call:
    operands = (
        Operand("x", (m, k)),
        Operand("weight", (n, k // 2), dtype="u8"),
        Operand("weight_scale", (n, k // group)),
        Operand("out", (m, n)),
    )
    weight = {"format": "u4", "block": [1, group], "scale_dtype": "bf16"}
    fields = {"tile": tile, "quantized": {"weight": weight}}
    return Call("linear", json.dumps(fields), "bf16", operands)


def matmul(m: int, n: int, k: int, tile: dict[str, int | str], dtype: str, cold: bool) -> Call:
    """Its second factor is not K-major."""
    operands = Operand("a", (m, k)), Operand("b", (k, n)), Operand("out", (m, n))
    return Call("matmul", json.dumps({"tile": tile}), dtype, operands, cold)


def attention(
    batch: int, heads: tuple[int, int], queries: int, keys: int, d: int, **fields: object
) -> Call:
    """`heads` are those of the queries and of the keys."""
    rows, columns = (batch, heads[0], queries, d), (batch, heads[1], keys, d)
    shapes = {"q": rows, "k": columns, "v": columns, "out": rows}
    operands = tuple(Operand(*each) for each in shapes.items())
    return Call("attention", json.dumps(fields), "bf16", operands, cold=True)
