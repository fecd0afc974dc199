"""Attention in bf16, named by batch, heads/key heads, queries x keys and head size. Unless the name
says otherwise, the peer is cuDNN."""

import dataclasses
import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

from launch import Launch
from row import Row, normal

CAP = 30


def fused(backend: SDPBackend, causal: bool, *qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = qkv
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=True
        )


def cap(s: torch.Tensor, *_position: torch.Tensor) -> torch.Tensor:
    return CAP * torch.tanh(s / CAP)


def exact(causal: bool, capped: bool, *qkv: torch.Tensor) -> torch.Tensor:
    """In float64, a head at a time."""
    q, k, v = qkv
    out = torch.empty_like(q, dtype=torch.float64)
    later = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).triu(1)
    for head in range(q.shape[1]):
        shared = head * k.shape[1] // q.shape[1]
        s = q[:, head].double() / q.shape[3] ** 0.5 @ k[:, shared].double().mT
        s = cap(s) if capped else s
        s = s.masked_fill_(later, -torch.inf) if causal else s
        out[:, head] = s.softmax(2) @ v[:, shared].double()
    return out


def attention(
    shape: tuple[int, int, int, int, int, int], causal: bool, bar: float | None = None
) -> Row:
    batch, heads, kv_heads, queries, keys, d = shape
    cache = normal("bf16", batch, kv_heads, keys, d)
    return Row(
        f"attention {batch}, {heads}/{kv_heads}, {queries}x{keys}, {d}{', causal' * causal}",
        "attention",
        {"q": normal("bf16", batch, heads, queries, d), "k": cache, "v": cache},
        functools.partial(fused, SDPBackend.CUDNN_ATTENTION, causal),
        bar,
        fields={"causal": causal},
        exact=functools.partial(exact, causal, False),
        flops=(2 if causal else 4) * batch * heads * queries * keys * d if queries > 1 else 0,
        compiles=False,
    )


_USUAL = 4, 16, 16, 4096, 4096, 128


def portable(causal: bool) -> Row:
    row = attention(_USUAL, causal, 0.9)
    return dataclasses.replace(
        row,
        name=f"{row.name}, the portable kernel against FlashAttention-2",
        peer=functools.partial(fused, SDPBackend.FLASH_ATTENTION, causal),
        fields={**row.fields, "tile": {"kernel": "mma"}},
    )


def soft_capped() -> Row:
    row = attention(_USUAL, False, 1.0)
    return dataclasses.replace(
        row,
        name=f"{row.name}, soft-capped against compiled FlexAttention",
        peer=functools.partial(torch.compile(flex_attention, dynamic=False), score_mod=cap),
        fields={"score": f"{CAP} * tanh(s / {CAP})"},
        exact=functools.partial(exact, False, True),
    )


ROWS = [
    *(
        attention(shape, causal, bar if causal else 1.0)
        for shape, bar in [
            (_USUAL, 1.1),
            ((1, 16, 16, 16384, 16384, 128), 1.1),
            ((4, 32, 32, 4096, 4096, 64), 1.0),
            ((16, 32, 8, 1024, 1024, 128), 1.05),
        ]
        for causal in (False, True)
    ),
    attention((1, 32, 8, 1, 32768, 128), False, 1.0),
    attention((32, 32, 8, 1, 4096, 128), False, 1.0),
    portable(False),
    portable(True),
    soft_capped(),
    attention((4, 8, 8, 4096, 4096, 256), False),
    attention((3, 28, 4, 3000, 3000, 128), True),
    attention((2, 32, 32, 2048, 2048, 80), False),
    attention((1, 32, 8, 1, 2000, 64), False),
]


def grouped_heads(queries: int, keys: int) -> dict[str, list[int]]:
    return {"q": [1, 32, queries, 128], "k": [1, 8, keys, 128], "v": [1, 8, keys, 128]}


LAUNCHES = [
    Launch(
        "attention, prefill", "attention", lambda n: grouped_heads(n, n), 1024, {"causal": True}
    ),
    Launch("attention, decoding", "attention", lambda n: grouped_heads(1, 4 * n), 1024),
    Launch(
        "paged_attention",
        "paged_attention",
        lambda n: {
            "q": [n, 32, 128],
            **dict.fromkeys("kv", (1024, 16, 8, 128)),
            "q_starts": [9],
            "kv_lengths": [8],
            "page_table": [8, 128],
        },
        512,
    ),
]
