"""Triton's entry for the first launch of a new kernel. Triton needs its source in a file."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


# Triton reads annotations as types of its own, so the run-time parameters have none.
@triton.jit  # type: ignore[untyped-decorator]
def _add(x, out, count, value: tl.constexpr, block: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    inside = offsets < count
    tl.store(out + offsets, tl.load(x + offsets, mask=inside) + value, mask=inside)


def add_constant(x: torch.Tensor, out: torch.Tensor, value: float) -> None:
    _add[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), value, BLOCK)
