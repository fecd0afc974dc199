"""A batch of sequences over shuffled pages: its tensors, its peers, and the check of a result."""

import functools
import importlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch

import kiln
from quantized_peers import kept
from results import WrongResultError
from row import DEVICE, Maker, normal

LATENT, LATENT_V = 576, 512
FLASHINFER_SCRATCH_BYTES, FLASHINFER_HEADS = 256 << 20, (64, 128, 256)


def _integers(values: Sequence[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def _starts(counts: Sequence[int]) -> torch.Tensor:
    return _integers([0, *itertools.accumulate(counts)])


@functools.cache
def _dense_attention() -> kiln.Op:
    return kiln.load("attention", causal=True)


@functools.cache
def _scratch() -> torch.Tensor:
    return torch.zeros(FLASHINFER_SCRATCH_BYTES, dtype=torch.uint8, device=DEVICE)


@dataclass(frozen=True)
class Batch:
    queries: tuple[int, ...]
    keys: tuple[int, ...]
    heads: tuple[int, int] = 32, 8
    d: int = 128
    page_size: int = 16
    fp8: bool = False

    @property
    def dv(self) -> int:
        return min(self.d, LATENT_V)

    @property
    def pages(self) -> list[int]:
        return [-(-keys // self.page_size) for keys in self.keys]

    def _cache(self) -> torch.Tensor:
        cache = normal("bf16", sum(self.pages), self.page_size, self.heads[1], self.d)()
        return cache.to(torch.float8_e4m3fn) if self.fp8 else cache

    def _table(self) -> torch.Tensor:
        shuffled = torch.randperm(sum(self.pages), dtype=torch.int32).split(self.pages)
        return torch.nn.utils.rnn.pad_sequence(list(shuffled), batch_first=True).to(DEVICE)

    def inputs(self) -> dict[str, Maker]:
        """Latent attention has no v of its own."""
        scales = ("k_scale", "v_scale") if self.fp8 else ()
        return {
            "q": normal("bf16", sum(self.queries), self.heads[0], self.d),
            "q_starts": lambda: _starts(self.queries),
            "page_table": self._table,
            "kv_lengths": lambda: _integers(self.keys),
            **dict.fromkeys("k" if self.d == LATENT else "kv", self._cache),
            **dict.fromkeys(scales, lambda: torch.ones(1, device=DEVICE)),
        }

    def values(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return inputs[4][..., :LATENT_V] if self.d == LATENT else inputs[5]

    def flops(self) -> float:
        pairs = sum(q * (k - (q - 1) / 2) for q, k in zip(self.queries, self.keys, strict=True))
        return 2 * pairs * self.heads[0] * (self.d + self.dv)

    def bytes_moved(self, inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
        width = self.d if self.d == LATENT else 2 * self.d
        return int(
            inputs[0].nbytes
            + out.nbytes
            + sum(self.keys) * self.heads[1] * width * inputs[4].itemsize
        )

    def empty_result(self, q: torch.Tensor, *_inputs: torch.Tensor) -> torch.Tensor:
        return q.new_empty((*q.shape[:2], self.dv))

    def require_right(self, inputs: Sequence[torch.Tensor], out: torch.Tensor) -> None:
        """Against float64, in the last key head. The weights and the result are each rounded once,
        so a sequence's error is less than two roundings of its norm."""
        q, _, table, _, k, *_ = inputs
        group, errors = self.heads[0] // self.heads[1], []
        ends = itertools.accumulate(self.queries)
        for row, queries, keys, pages, end in zip(
            table, self.queries, self.keys, self.pages, ends, strict=True
        ):
            own = slice(end - queries, end), slice(-group, None)
            own_k, own_v = (
                x[:, :, -1][row[:pages]].flatten(0, 1)[:keys].double()
                for x in (k, self.values(inputs))
            )
            s = q[own].double().transpose(0, 1) @ own_k.T / self.d**0.5
            later = torch.ones_like(s[0], dtype=torch.bool).triu(keys - queries + 1)
            exact = (s.masked_fill_(later, -torch.inf).softmax(2) @ own_v).transpose(0, 1)
            errors.append((out[own] - exact).norm() / exact.norm())
        worst = torch.stack(errors).max().item()
        if not (worst <= torch.finfo(out.dtype).eps and out.isfinite().all()):
            raise WrongResultError(f"a sequence's error has {worst} of its norm, or is not finite")

    def dense_kiln(self, *inputs: torch.Tensor) -> Any:
        """As many queries and keys, in sequences of equal lengths. Only its time counts."""

        def prepare() -> tuple[torch.Tensor, ...]:
            count = len(self.keys)
            q = normal("bf16", count, self.heads[0], -(-sum(self.queries) // count), self.d)()
            make = normal("bf16", count, self.heads[1], -(-sum(self.keys) // count), self.d)
            k = make()
            return q, k, k[..., :LATENT_V] if self.d == LATENT else make()

        return _dense_attention()(*kept(inputs[0], "dense", prepare))

    def flashinfer(self, backend: str, *inputs: torch.Tensor) -> torch.Tensor:
        """Outside the timing, it plans on the host, and other head sizes are padded to its own."""
        q, q_starts, table, _, k, v, *_ = inputs
        d = min(size for size in FLASHINFER_HEADS if size >= self.d)

        def prepare() -> Any:
            library = importlib.import_module("flashinfer")
            peer = library.BatchPrefillWithPagedKVCacheWrapper(_scratch(), "NHD", backend=backend)
            peer.plan(
                q_starts,
                _starts(self.pages),
                torch.cat([row[:pages] for row, pages in zip(table, self.pages, strict=True)]),
                _integers([(keys - 1) % self.page_size + 1 for keys in self.keys]),
                *self.heads,
                d,
                self.page_size,
                causal=True,
                sm_scale=self.d**-0.5,
                q_data_type=q.dtype,
                kv_data_type=k.dtype,
            )
            return peer

        def padded(x: torch.Tensor) -> torch.Tensor:
            pad = functools.partial(torch.nn.functional.pad, x, (0, d - self.d))
            return kept(x, "padded", pad) if d > self.d else x

        try:
            out = kept(q, backend, prepare).run(padded(q), (padded(k), padded(v)))
            return cast(torch.Tensor, out[..., : self.d])
        except Exception as problem:
            raise RuntimeError(f"{type(problem).__name__}: {problem}") from problem
