"""Turns traced PyTorch calls into kiln calls, and finds the pairs that kiln runs as one."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from corpus import BIASED, Call, contiguous
from tracer import Event, memory

DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
VECTOR_BYTES = 16  # an offset matters only as far as it breaks this alignment
ACTIVATIONS = ("gelu", "relu", "silu")
UNARY = (*ACTIVATIONS, "abs", "cos", "exp", "log", "sigmoid", "sin", "tanh")
BINARY = ("add", "sub", "mul", "div")
# kiln has these, but here they build a mask, guard f16's range or pad an image to whole windows.
# The benchmark's group `pool` races averages over an image.
NOT_RACED = (
    *("clamp", "eq", "isinf", "masked_fill", "ne", "pad", "where"),
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool2d", "mean"),
)
OTHER_TYPES = "f64 or mixed types"
PLAIN_NORM = {
    "inputs": [{"name": "x"}],
    "outputs": [{"name": "out", "expr": "centred * rsqrt(row_mean(centred * centred) + eps)"}],
}

Operands = Mapping[str, torch.Tensor | None]


class NoOpError(Exception):
    """The call has no counterpart in the corpus. The message is the heading to list it under."""


def _call(op: str, operands: Operands, fields: Mapping[str, Any] = {}, **scalars: float) -> Call:
    given = {name: tensor for name, tensor in operands.items() if tensor is not None}
    floating = {DTYPES.get(each.dtype) for each in given.values() if each.is_floating_point()}
    if len(floating) != 1 or not (dtype := floating.pop()):
        raise NoOpError(OTHER_TYPES)
    parts: dict[str, dict[str, Any]] = {"shapes": {}, "strides": {}, "offsets": {}, "dtypes": {}}
    for name, tensor in given.items():
        shape = parts["shapes"][name] = list(tensor.shape)
        if not tensor.is_contiguous():
            axes = zip(shape, tensor.stride(), contiguous(shape), strict=True)
            parts["strides"][name] = [real if n > 1 else usual for n, real, usual in axes]
        if not tensor.is_floating_point():
            if name not in ("ids", "mask"):
                raise NoOpError(OTHER_TYPES)
            parts["dtypes"][name] = "u8" if name == "mask" else "i64"
        elif offset := tensor.storage_offset() % (VECTOR_BYTES // tensor.itemsize):
            parts["offsets"][name] = offset
    workload = {key: part for key, part in {**parts, "scalars": scalars}.items() if part}
    return Call(op, dtype, workload, fields)


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    """With its leading axes as one, where that takes no copy."""
    try:
        return tensor.view(-1, tensor.shape[-1])
    except RuntimeError:
        return tensor


def _elementwise(op: str, out: torch.Tensor, **operands: Any) -> Call:
    """PyTorch lays a result out like its inputs. With the axes in the order of the result's memory,
    the same work has a contiguous output. A Python number becomes a tensor with no axes."""
    order = sorted(range(out.dim()), key=lambda axis: -out.stride(axis))
    for name, value in operands.items():
        if not isinstance(value, torch.Tensor):
            operands[name] = torch.empty((), dtype=out.dtype)
        elif value.dim() and not out.is_contiguous():
            operands[name] = value[(None,) * (out.dim() - value.dim())].permute(order)
    if all(each.is_contiguous() and each.numel() == out.numel() for each in operands.values()):
        operands = {name: each.view(-1) for name, each in operands.items()}
    return _call(op, operands)


def _function(event: Event) -> str:
    return "gelu_tanh" if event.kwargs.get("approximate") == "tanh" else event.name


def _copy(event: Event) -> Call:
    x = event.args[0]
    if event.out.dtype not in DTYPES:
        raise NoOpError(OTHER_TYPES)
    if x.dtype != event.out.dtype:
        cast = _elementwise("cast", event.out, x=x)
        return dataclasses.replace(cast, fields={"out_dtype": DTYPES[event.out.dtype]})
    return _elementwise("copy", event.out if event.out.shape == x.shape else x.contiguous(), x=x)


def _linear(event: Event, fields: Mapping[str, Any] = {}, **more: torch.Tensor) -> Call:
    if event.name == "addmm":
        bias, x, weight = event.args[0], event.args[1], event.args[2].T
    else:
        x, weight, bias = event.args[0], event.args[1], event.argument(2, "bias")
    x = _rows(x)
    more = {name: each.view(*x.shape[:-1], -1) for name, each in more.items()}
    return _call("linear", {"x": x, "weight": weight, "bias": bias, **more}, fields)


def _is_padding(visible: torch.Tensor) -> bool:
    """Whether all the queries of each sequence see the same first keys."""
    lengths = visible[:, :1, :1].sum(-1, keepdim=True)
    return bool((visible == (torch.arange(visible.shape[-1]) < lengths)).all())


def _attention(event: Event) -> Call:
    q, k, v = (event.argument(*each) for each in enumerate(("query", "key", "value")))
    operands, mask = {"q": q, "k": k, "v": v}, event.argument(3, "attn_mask")
    fields: dict[str, Any] = {"causal": "top_left"} if event.argument(5, "is_causal") else {}
    if mask is not None and mask.is_floating_point():
        operands["bias"], fields = mask, fields | BIASED
    elif mask is not None:
        if not _is_padding(mask):
            raise ValueError("the corpus takes every boolean mask for padding, and this is none")
        operands["mask"] = mask
    scale = event.kwargs.get("scale")
    if scale is None or abs(scale * q.shape[-1] ** 0.5 - 1) < 1e-6:
        return _call("attention", operands, fields)
    return _call("attention", operands, fields, scale=scale)


def _norm(event: Event) -> Call:
    operands = {"x": _rows(event.args[0]), "weight": event.argument(2, "weight")}
    if event.name == "layer_norm":
        operands["bias"] = event.argument(3, "bias")
    # eps changes neither the kernel nor its time, so calls that differ only in it are one.
    return _call(event.name, operands, PLAIN_NORM if operands["weight"] is None else {})


def _window(event: Event, first: int, **defaults: object) -> dict[str, Any]:
    """The arguments from place `first` on that differ from these defaults. A list of equal numbers
    becomes one."""
    fields = {}
    for place, (name, default) in enumerate(defaults.items(), first):
        value = event.argument(place, name, default)
        if isinstance(value, tuple | list):
            value = value[0] if len(set(value)) == 1 else list(value)
        if value not in (default, "valid"):
            fields[name] = value
    return fields


def _conv(event: Event) -> Call:
    operands = {"x": event.args[0], "weight": event.args[1], "bias": event.argument(2, "bias")}
    return _call("conv", operands, _window(event, 3, stride=1, padding=0, dilation=1, groups=1))


def _max_pool(event: Event) -> Call:
    fields = _window(event, 1, kernel_size=None, stride=None, padding=0, dilation=1)
    return _call("max_pool", {"x": event.args[0]}, fields)


def _group_norm(event: Event) -> Call:
    affine = {"weight": event.argument(2, "weight"), "bias": event.argument(3, "bias")}
    return _call("group_norm", {"x": event.args[0], **affine}, {"groups": event.args[1]})


def _binary(event: Event) -> Call:
    return _elementwise(event.name, event.out, a=event.args[0], b=event.args[1])


TRANSLATORS: dict[str, Callable[[Event], Call]] = {
    **dict.fromkeys(UNARY, lambda e: _elementwise(_function(e), e.out, x=e.args[0])),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(("clone", "contiguous", "flatten", "reshape", "to", "float"), _copy),
    **dict.fromkeys(("linear", "addmm"), _linear),
    **dict.fromkeys(("layer_norm", "rms_norm"), _norm),
    **dict.fromkeys(("conv1d", "conv2d"), _conv),
    "max_pool2d": _max_pool,
    "group_norm": _group_norm,
    "scaled_dot_product_attention": _attention,
    "matmul": lambda e: _call("matmul", {"a": e.args[0], "b": e.args[1]}),
    "softmax": lambda e: _call("softmax", {"x": e.args[0]}, {"axis": e.argument(1, "dim")}),
    "embedding": lambda e: _call("embedding", {"ids": e.args[0], "table": e.args[1]}),
}


def translate(event: Event) -> Call:
    if not any(each.is_floating_point() for each in event.inputs()):
        raise NoOpError("no floating input: positions, masks and new tensors")
    if event.name not in TRANSLATORS:
        raise NoOpError("built-in, but not raced" if event.name in NOT_RACED else "no built-in")
    return TRANSLATORS[event.name](event)


def fusions(events: Sequence[Event]) -> Iterator[Call]:
    """A linear with the activation or residual that alone reads it, and a silu with its gate."""
    for place, first in enumerate(events):
        if first.name not in ("linear", "addmm", "silu"):
            continue
        own = memory(first.out)
        readers = [e for e in events[place + 1 :] if own in map(memory, e.inputs())]
        if len(readers) != 1:
            continue
        (second,) = readers
        if not all(x.is_contiguous() and x.numel() == first.out.numel() for x in second.inputs()):
            continue
        others = [each for each in second.inputs() if memory(each) != own]
        if first.name == "silu":
            if second.name == "mul" and others:
                yield _elementwise("swiglu", second.out, x=others[0], gate=first.args[0])
        elif second.name in ACTIVATIONS:
            yield _linear(first, {"epilogue": f"{_function(second)}(acc)"})
        elif second.name == "add" and others:
            fields = {"inputs": [{"name": "skip"}], "epilogue": "acc + skip"}
            yield _linear(first, fields, skip=others[0])
