"""Seeded calls of the sizes that models make, for each struct of limits in the table."""

import itertools
import math
import random
from collections.abc import Callable, Iterator

from calls import Call, Operand, attention, four_bit_linear, linear, plain

MOST_BYTES, MOST_PRODUCTS = 200e6, 2e10  # which keep a call under about a millisecond


def draw_extent(draw: random.Random, low: int, high: int, multiple: int = 1) -> int:
    """Its logarithm is uniform."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))) / multiple) * multiple


def attending(draw: random.Random) -> Call:
    keys = draw_extent(draw, 16, 4096)
    queries = draw.choice([1, keys, keys, draw_extent(draw, 17, 256)])
    heads, group = draw.choice([3, 4, 8, 12, 16]), draw.choice([1, 1, 4])
    batch, d = draw_extent(draw, 1, 256), draw.choice([32, 64, 64, 128])
    kind = draw.choice(["plain", "causal", "biased"]) if queries == keys else "plain"
    call = attention(batch, (heads * group, heads), queries, keys, d, causal=kind == "causal")
    if kind == "biased":
        bias = Operand("bias", (1, heads * group, queries, keys))
        call = call._replace(operands=(*call.operands, bias))
        call = call.with_fields(inputs=[{"name": "bias"}], score="s + bias")
    return call._replace(dtype=draw.choice(["bf16", "bf16", "f32"]))


def multiplying(draw: random.Random) -> Call:
    while True:
        m = draw.choice([draw_extent(draw, 1, 16), *2 * [draw_extent(draw, 16, 100_000)]])
        n, k = draw_extent(draw, 64, 16384, 32), draw_extent(draw, 16, 8192, 16)
        if m * n * k <= MOST_PRODUCTS:
            break
    if draw.random() < 0.1:
        return linear(m % 2048 + 1, n % 1024 + 8, k % 400 + 3, {}, cold=1)
    if draw.random() < 0.15:
        return four_bit_linear(m % 64 + 1, n, math.ceil(k / 128) * 128, {}, 128)._replace(cold=True)
    call = linear(m, n, k, {}, draw.choice(["bf16", "bf16", "f32"]), cold=1)
    if draw.random() < 0.8:
        return call
    x, _, out = call.operands
    return call._replace(operands=(x, Operand("weight", (k, n), axes=(1, 0)), out))


def filtering(draw: random.Random) -> Call:
    """A depthwise convolution, with its channels last."""
    batch, channels = draw_extent(draw, 1, 64), draw_extent(draw, 32, 1280, 16)
    edge, taps = draw.choice([7, 14, 28, 56, 112]), draw.choice([3, 5, 7])
    stride, last = draw.choice([1, 1, 2]), (0, 3, 1, 2)
    out = (edge - 1) // stride + 1
    operands = (
        Operand("x", (batch, edge, edge, channels), axes=last),
        Operand("weight", (channels, 1, taps, taps)),
        Operand("out", (batch, out, out, channels), axes=last),
    )
    call = plain("conv", draw.choice(["bf16", "f32"]), operands)
    return call.with_fields(groups=channels, stride=stride, padding=taps // 2)


def stemming(draw: random.Random) -> Call:
    """A convolution of a few channels, as a network's first is."""
    batch, channels = draw_extent(draw, 1, 64), draw.choice([1, 3, 4, 8, 12, 16, 24, 32])
    filters, edge = draw_extent(draw, 16, 1536, 16), draw_extent(draw, 16, 224, 8)
    taps, stride = draw.choice([(2, 2), (3, 1), (3, 2), (4, 4), (7, 2)])
    out, last = edge // stride, draw.random() < 0.5

    def image(name: str, count: int, depth: int, extent: int) -> Operand:
        if last:
            return Operand(name, (count, extent, extent, depth), axes=(0, 3, 1, 2))
        return Operand(name, (count, depth, extent, extent))

    operands = (
        image("x", batch, channels, edge),
        image("weight", filters, channels, taps),
        image("out", batch, filters, out),
    )
    return plain("conv", "bf16", operands).with_fields(stride=stride, padding=taps % 2 * taps // 2)


def mapping(draw: random.Random) -> Call:
    dtype = draw.choice(["bf16", "f32"])
    if draw.random() < 0.5:
        shape = (draw_extent(draw, 1000, 2_000_000, 8),)
        return plain(
            draw.choice(["relu", "silu"]), dtype, (Operand("x", shape), Operand("out", shape))
        )
    batch, rows = draw_extent(draw, 1, 64), draw_extent(draw, 32, 4096, 8)
    columns = draw_extent(draw, 32, 4096, draw.choice([1, 8]))
    turned = Operand("x", (batch, columns, rows), axes=(0, 2, 1))
    return plain("copy", dtype, (turned, Operand("out", (batch, rows, columns))))


def normalizing(draw: random.Random) -> Call:
    op, *inputs = draw.choice(["rms_norm weight", "layer_norm weight bias", "softmax"]).split()
    shape = draw_extent(draw, 16, 200_000), draw_extent(draw, 32, 8192, 16)
    weights = [Operand(name, shape[1:]) for name in inputs]
    operands = Operand("x", shape), *weights, Operand("out", shape)
    return plain(op, draw.choice(["bf16", "bf16", "f32"]), operands)


MAKERS: dict[str, Callable[[random.Random], Call]] = {
    "attention": attending,
    "matmul": multiplying,
    "few_channels": stemming,
    "depthwise": filtering,
    "elementwise": mapping,
    "rows": normalizing,
}


def pool(group: str, seed: str) -> Iterator[Call]:
    """It never ends."""
    calls = map(MAKERS[group], itertools.repeat(random.Random(seed)))
    return (call for call in calls if call.bytes() <= MOST_BYTES)


def held_out(seed: int, count: int) -> list[Call]:
    """Calls that no fit has seen. Every other one is a product, since most numbers are theirs."""
    groups = [each for group in MAKERS if group != "matmul" for each in ("matmul", group)]
    pools = {group: pool(group, f"held out {seed}") for group in MAKERS}
    return [next(pools[group]) for group in itertools.islice(itertools.cycle(groups), count)]
