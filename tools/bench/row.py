"""A row of the benchmark, and the random inputs that rows are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import kiln

DEVICE = "cuda"
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}

Maker = Callable[[], torch.Tensor]  # fresh random values each time
Peer = Callable[..., torch.Tensor]


def every_element_once(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in (*inputs, out))


@dataclass(frozen=True)
class Row:
    name: str
    op: str  # a built-in
    inputs: Mapping[str, Maker]
    peer: Peer  # takes the inputs in order; on float64 it is the reference
    bar: float | None = None  # the best peer's time over kiln's must reach this
    fields: Mapping[str, Any] = field(default_factory=dict)  # of the spec, such as a sum's axes
    scalars: Mapping[str, float] = field(default_factory=dict)
    # The arithmetic's error, relative to an element plus the output's root mean square. One
    # rounding to the output's type comes on top. 0 asks for equality with the peer's own result.
    tolerance: float = 1e-5
    bytes_moved: Callable[[Sequence[torch.Tensor], torch.Tensor], int] = every_element_once
    flops: float = 0  # where arithmetic is the limit
    # Other ways that PyTorch has, by name. One that refuses the inputs does not race.
    rivals: Mapping[str, Peer] = field(default_factory=dict)
    # Each makes another op of kiln's for the same operands, which races as a peer.
    rival_ops: Mapping[str, Callable[[], kiln.Op]] = field(default_factory=dict)
    tf32: bool = False  # PyTorch may multiply f32 in tf32
    # A float64 result, for a peer that has none. kiln's error may then be twice the peer's.
    exact: Peer | None = None
    compiles: bool = True  # whether torch.compile could better the peer
    peer_races: bool = True  # else only the rivals do
    # Raises for a wrong output, where the peer's own differs by right.
    check: Callable[[Sequence[torch.Tensor], torch.Tensor], None] | None = None
    program: Peer | None = None  # several of kiln's ops, which race in place of `op`

    def arguments(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        return {**dict(zip(self.inputs, inputs, strict=True)), **self.scalars}

    def make_inputs(self) -> list[torch.Tensor]:
        return [make() for make in self.inputs.values()]


def normal(dtype: str, *shape: int) -> Maker:
    return lambda: torch.randn(shape, dtype=DTYPES[dtype], device=DEVICE)


def positive(dtype: str, *shape: int) -> Maker:
    """For divisors, bases and logarithms, so that no right answer is NaN."""
    return lambda: torch.empty(shape, dtype=DTYPES[dtype], device=DEVICE).uniform_(0.25, 4)


def booleans(*shape: int) -> Maker:
    return lambda: torch.rand(shape, device=DEVICE) < 0.5


def indices(limit: int, *shape: int) -> Maker:
    return lambda: torch.randint(limit, shape, device=DEVICE)


def viewed(make: Maker, view: Callable[[torch.Tensor], torch.Tensor]) -> Maker:
    return lambda: view(make())


def channels_last(dtype: str, batch: int, channels: int, height: int, width: int) -> Maker:
    stored = normal(dtype, batch, height, width, channels)
    return viewed(stored, lambda x: x.transpose(1, 3).transpose(2, 3))
