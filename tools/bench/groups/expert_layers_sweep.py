"""A whole layer of 128 experts, from the router's logits to the weighted sum, and products with
quantised experts. The peers use torch._grouped_mm in bf16."""

import functools
from collections.abc import Sequence

import torch

import kiln
from groups.quantized import U4
from quantized_peers import Factor, kept
from row import DEVICE, Row, normal, viewed

EXPERTS, TOP, HIDDEN, WIDTH = 128, 8, 2048, 768
SHARES = {"name": "out", "expr": "exp(x - row_max(x)) / row_sum(exp(x - row_max(x)))"}


@functools.cache
def _ops() -> list[kiln.Op]:
    return [
        kiln.load("top_k", k=TOP),
        kiln.load({"kiln": 1, "family": "rowwise", "inputs": [{"name": "x"}], "outputs": [SHARES]}),
        kiln.load("moe_linear", gated=True),
        kiln.load("moe_linear"),
        kiln.load("sum", axes=[1], inputs=[{"name": "weight", "dtype": "f32"}], map="x * weight"),
    ]


def _ours(*inputs: torch.Tensor) -> torch.Tensor:
    """The layer of docs/experts.md."""
    x, logits, gate_up, down = inputs
    top_k, shares, gated, product, add = _ops()
    best, ids = top_k(logits)
    hidden = gated(x[:, None], gate_up, ids)
    weights = shares(best)
    out: torch.Tensor = add(product(hidden, down, ids), weights[..., None])
    return out


def _routed(x: torch.Tensor, weight: torch.Tensor, sorted_ids: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.float64:
        counts = sorted_ids.bincount(minlength=EXPERTS).tolist()
        parts = zip(torch.split(x, counts), weight, strict=True)
        return torch.cat([rows @ own.double().T for rows, own in parts])
    experts = torch.arange(EXPERTS, device=DEVICE)
    ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
    return torch._grouped_mm(x, weight.mT, ends)


def _theirs(*inputs: torch.Tensor) -> torch.Tensor:
    x, logits, gate_up, down = inputs
    best, ids = logits.topk(TOP)
    sorted_ids, order = ids.flatten().sort()
    gate, up = _routed(x[order // TOP], gate_up, sorted_ids).chunk(2, -1)
    each = _routed(torch.nn.functional.silu(gate) * up, down, sorted_ids)
    each = torch.empty_like(each).index_copy(0, order, each).view(len(x), TOP, HIDDEN)
    return (each * best.softmax(-1)[..., None]).sum(1).to(x.dtype)


def _layer_bytes(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
    x, logits, gate_up, down = inputs
    used = len(set(logits.topk(TOP).indices.flatten().tolist()))
    return int(x.nbytes + out.nbytes + used * (gate_up[0].nbytes + down[0].nbytes))


def layer(tokens: int, bar: float) -> Row:
    return Row(
        f"an expert layer, a batch of {tokens}",
        "moe_linear",
        {
            "x": normal("bf16", tokens, HIDDEN),
            "logits": normal("f32", tokens, EXPERTS),
            "gate_up": normal("bf16", EXPERTS, 2 * WIDTH, HIDDEN),
            "down": normal("bf16", EXPERTS, HIDDEN, WIDTH),
        },
        _theirs,
        bar,
        bytes_moved=_layer_bytes,
        exact=lambda x, *rest: _theirs(x.double(), *rest),
        program=_ours,
    )


def quantized(note: str, factor: Factor, tokens: int) -> Row:
    """Every expert has as many rows."""
    rows, n = tokens * TOP, 2 * WIDTH

    def by_expert(flat: torch.Tensor) -> torch.Tensor:
        return flat.view(EXPERTS, n, -1)

    def values(weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        own = zip(weight, scale, strict=True)
        return torch.stack([factor.values(*each).to(torch.float32) for each in own])

    def in_bf16(*inputs: torch.Tensor) -> torch.Tensor:
        x, weight, starts, scale = inputs
        plain = kept(weight, "in_bf16", lambda: values(weight, scale).to(torch.bfloat16))
        return torch._grouped_mm(x, plain.mT, starts[1:])

    def exact(*inputs: torch.Tensor) -> torch.Tensor:
        x, weight, _, scale = inputs
        ids = torch.arange(rows, device=DEVICE) // (rows // EXPERTS)
        return _routed(x.double(), values(weight, scale), ids)

    scales = factor.scales("weight", EXPERTS * n, HIDDEN)["weight_scale"]
    return Row(
        f"grouped_linear {EXPERTS} of {n}x{HIDDEN}, {rows} rows, {note}",
        "grouped_linear",
        {
            "x": normal("bf16", rows, HIDDEN),
            "weight": viewed(factor.codes(EXPERTS * n, HIDDEN), by_expert),
            "group_starts": lambda: torch.arange(0, rows + 1, rows // EXPERTS, device=DEVICE).int(),
            "weight_scale": viewed(scales, by_expert),
        },
        in_bf16,
        fields={"quantized": {"weight": factor.fields()}},
        exact=exact,
        compiles=False,
    )


ROWS = [
    layer(1, 2.0),
    layer(64, 1.1),
    layer(4096, 1.3),
    quantized("fp8 weights", Factor("f8_e4m3", (1, 0)), 64),
    quantized("u4", U4, 64),
]
