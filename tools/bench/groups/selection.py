"""Top-k, sorting, sampling and scans."""

import functools
from collections.abc import Sequence

import torch

from launch import Launch
from results import WrongResultError
from row import DEVICE, Row, indices, normal

TOP_P, VOCABULARY = 0.9, 128256


def _sized(dtype: str, *shape: int) -> str:
    return f"{dtype} " * (dtype != "f32") + str(list(shape))


def ordered(op: str, shape: tuple[int, int], k: int, bar: float, dtype: str = "f32") -> Row:
    fields = {"k": k} if op == "top_k" else {"descending": True}

    def peer(x: torch.Tensor) -> torch.Tensor:
        return (x.topk(k) if op == "top_k" else x.sort(descending=True, stable=True)).values

    name = f"{op} {f'{k} of ' * (op == 'top_k')}{_sized(dtype, *shape)}"
    return Row(
        name, op, {"x": normal(dtype, *shape)}, peer, bar, fields, tolerance=0, compiles=False
    )


def _nucleus(logits: torch.Tensor, *_settings: torch.Tensor) -> torch.Tensor:
    """As servers draw, since multinomial waits for the host."""
    rising, order = logits.sort()
    weights = rising.softmax(-1)
    weights = weights.masked_fill(weights.cumsum(-1) <= 1 - TOP_P, 0)
    drawn = (weights / torch.empty_like(weights).exponential_()).argmax(1, True)
    return order.gather(1, drawn)[:, 0]


def _require_kept(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> None:
    weights = inputs[0].double().softmax(-1)
    if not ((out >= 0) & (out < weights.shape[1])).all():
        raise WrongResultError("a token lies outside the vocabulary")
    before = (weights * (weights > weights.gather(1, out[:, None]))).sum(1)
    if not (before < TOP_P + 1e-5).all():
        raise WrongResultError("a token lies outside the nucleus")


def sample(rows: int, bar: float, vocabulary: int = VOCABULARY, dtype: str = "f32") -> Row:
    inputs = {
        "logits": normal(dtype, rows, vocabulary),
        "seed": indices(2**40, rows),
        "top_p": lambda: torch.full((rows,), TOP_P, device=DEVICE),
    }
    name = f"sample {_sized(dtype, rows, vocabulary)}, top-p {TOP_P}"
    return Row(name, "sample", inputs, _nucleus, bar, check=_require_kept, compiles=False)


def cumsum(shape: tuple[int, ...], axis: int, bar: float, dtype: str = "f32") -> Row:
    peer = functools.partial(torch.cumsum, dim=axis)
    name = f"cumsum {_sized(dtype, *shape)}, axis {axis}"
    return Row(name, "cumsum", {"x": normal(dtype, *shape)}, peer, bar, {"axis": axis})


def scatter_add(count: int, rows: int, width: int, bar: float) -> Row:
    """index_put_ adds in a fixed order. Each launch adds again, so the rows are whole numbers."""

    def check(inputs: Sequence[torch.Tensor], table: torch.Tensor) -> None:
        once = torch.zeros_like(table).index_add_(0, inputs[0], inputs[1])
        times = (table.abs().sum() / once.abs().sum()).round()
        if not (times >= 1 and torch.equal(table, times * once)):
            raise WrongResultError("the table is no multiple of the rows' sums")

    return Row(
        f"scatter_add [{count}, {width}] to {rows} rows",
        "scatter_add",
        {
            "ids": indices(rows, count),
            "x": lambda: indices(9, count, width)().to(torch.float32),
            "table": lambda: torch.zeros((rows, width), device=DEVICE),
        },
        lambda ids, x, table: table.index_put_((ids,), x, accumulate=True),
        bar,
        check=check,
        compiles=False,
    )


ROWS = [
    ordered("top_k", (1, VOCABULARY), 50, 5),
    ordered("top_k", (64, VOCABULARY), 50, 6),
    ordered("top_k", (16384, 128), 8, 12),
    ordered("top_k", (256, 1000000), 100, 7),
    sample(1, 7),
    sample(64, 25),
    cumsum((2**26,), -1, 1.25),
    cumsum((8192, 8192), 0, 8),
    cumsum((8192, 8192), -1, 1.05),
    *(
        ordered("sort", shape, shape[1], 1.0)
        for shape in [(8192, 1024), (64, VOCABULARY), (1, 2**22)]
    ),
    scatter_add(16384, 4096, 2048, 1.0),
]

LAUNCHES = [
    Launch("top_k", "top_k", lambda n: {"x": [n, 32000]}, 8, {"k": 50}),
    Launch("sample", "sample", lambda n: {"logits": [n, 32000], "seed": [n]}, 8),
]
