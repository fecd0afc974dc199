"""Makes a row of a recorded call, with every way that PyTorch has to compute it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

import call_attention
import call_inputs
import kiln
from call_inputs import stored
from corpus import Call
from groups.elementwise import swiglu
from groups.embedding import lookup_bytes
from groups.matmul import FEW_ROWS, SUMS, TF32_SUMS
from groups.rowwise import EPS, rms_norm
from row import Peer, Row

F64_SUMS = 1e-12

FUNCTIONS: dict[str, Peer] = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "swiglu": swiglu,
    "copy": lambda x: x.clone(memory_format=torch.contiguous_format),
    "embedding": functional.embedding,
    "layer_norm": lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine, eps=EPS),
    "rms_norm": rms_norm,
}


class MaskedRow(Row):
    """Its mask is true where PyTorch shows a key, and kiln's is true where it hides one. Each gets
    its own before the timing starts."""

    def arguments(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        given = super().arguments(inputs)
        hidden = given["mask"].new_empty_strided(given["mask"].shape, given["mask"].stride())
        stored(hidden).copy_(~stored(given["mask"]))
        return given | {"mask": hidden}


def _function(name: str) -> Peer:
    """Most built-ins have PyTorch's name."""
    return FUNCTIONS[name] if name in FUNCTIONS else getattr(torch, name)


def _each_stored_element_once(inputs: Sequence[torch.Tensor], out: torch.Tensor) -> int:
    return sum(stored(tensor).nbytes for tensor in (*inputs, out))


@functools.cache
def _zeros(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros(count, dtype=dtype, device=device)


def _fused_activation(gelu: bool, *inputs: torch.Tensor) -> torch.Tensor:
    """cuBLASLt has only the tanh form of gelu. It races the exact form too."""
    x, weight, *bias = inputs
    added = bias[0] if bias else _zeros(len(weight), x.dtype, x.device)
    return torch._addmm_activation(added, x, weight.T, use_gelu=gelu)


_load = functools.cache(kiln.load)


def _unfused(second: str, *inputs: torch.Tensor) -> Any:
    """kiln's own product, and then its epilogue as a second op. The last input is that of `add`."""
    count = len(inputs) - (second == "add")
    return _load(second)(_load("linear")(*inputs[:count]), *inputs[count:])


def _linear(call: Call) -> dict[str, Any]:
    epilogue, flat = call.fields.get("epilogue"), len(call.shapes["x"]) == 2
    if epilogue is None:
        return {"peer": functional.linear}
    name = "add" if epilogue == "acc + skip" else epilogue.removesuffix("(acc)")
    rivals: dict[str, Peer] = {"unfused kiln": functools.partial(_unfused, name)}
    if name == "add":
        if flat and "bias" not in call.shapes:
            rivals["addmm"] = lambda x, weight, skip: torch.addmm(skip, x, weight.T)
        return {"peer": lambda *x: functional.linear(*x[:-1]) + x[-1], "rivals": rivals}
    if flat and name in ("gelu", "gelu_tanh", "relu"):
        rivals["cuBLASLt"] = functools.partial(_fused_activation, name != "relu")
    activation = _function(name)
    return {"peer": lambda *x: activation(functional.linear(*x)), "rivals": rivals}


def _product(call: Call) -> dict[str, Any]:
    left, right = list(call.shapes.values())[:2]
    m, n, k = math.prod(left[:-1]), right[0 if call.op == "linear" else -1], left[-1]
    tf32 = call.fields.get("precision") == "tf32"
    plain = len(left) == 2 and n % 8 == k % 8 == 0 and "epilogue" not in call.fields
    return {
        **(_linear(call) if call.op == "linear" else {"peer": torch.matmul}),
        "tolerance": TF32_SUMS if tf32 else F64_SUMS if call.dtype == "f64" else SUMS,
        "flops": 2 * m * n * k if min(m, n) > FEW_ROWS else 0,
        "tf32": tf32,
        "compiles": not plain,  # torch.compile leaves an aligned product to cuBLAS
    }


def _attention(call: Call) -> dict[str, Any]:
    q, keys = call.shapes["q"], call.shapes["k"][2]
    return {
        "peer": functools.partial(call_attention.peer, call),
        "rivals": call_attention.rivals(call),
        "check": functools.partial(call_attention.require_right, call),
        "flops": (2 if "causal" in call.fields else 4) * math.prod(q) * keys * (q[2] > FEW_ROWS),
        "compiles": False,
    }


def _conv(call: Call) -> dict[str, Any]:
    function = functional.conv1d if len(call.shapes["x"]) == 3 else functional.conv2d
    return {"peer": functools.partial(function, **call.fields), "tolerance": SUMS}


def _particulars(call: Call) -> dict[str, Any]:
    if call.op in ("linear", "matmul"):
        return _product(call)
    if call.op == "attention":
        return _attention(call)
    if call.op == "conv":
        return _conv(call)
    if call.op == "max_pool":
        return {"peer": functools.partial(functional.max_pool2d, **call.fields), "tolerance": 0}
    if call.op == "group_norm":
        groups = call.fields["groups"]
        return {"peer": lambda x, *affine: functional.group_norm(x, groups, *affine, eps=EPS)}
    if call.op == "sum":
        axes = call.fields["axes"]
        return {"peer": lambda x: x.sum(axes), "tolerance": SUMS}
    if call.op == "softmax":
        axis = call.fields["axis"]
        return {"peer": lambda x: x.softmax(axis)}
    if call.op == "cast":
        dtype = call_inputs.DTYPES[call.fields["out_dtype"]]
        return {"peer": lambda x: x.to(dtype), "tolerance": 0}
    return {"peer": _function(call.op), **({"tolerance": 0} if call.op == "copy" else {})}


def row_of(name: str, call: Call, bar: float | None = None) -> Row:
    made = (MaskedRow if "mask" in call.shapes else Row)(
        name,
        call.op,
        {each: functools.partial(call_inputs.make, call, each) for each in call.shapes},
        bar=bar,
        fields=call.fields,
        scalars=call.workload.get("scalars", {}),
        bytes_moved=_each_stored_element_once,
        **_particulars(call),
    )
    if call.op != "embedding":
        return made
    return dataclasses.replace(made, tolerance=0, bytes_moved=lookup_bytes)
