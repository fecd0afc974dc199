"""Times calls on the first GPU, through the Python binding and PyTorch."""

import contextlib
import ctypes
import json
import math
import multiprocessing
import statistics
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import ml_dtypes
import numpy as np

import kiln
from calls import Call, Operand
from kiln._library import library

LAUNCHES, LAPS = 8, 7
L2_MULTIPLE = 3  # a cold call meets its operands again after so many L2 caches of traffic
MOST_SETS = 64  # of a cold call's operands
DTYPES = {"u8": np.uint8, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def table_values(arch: str) -> "ctypes._Pointer[ctypes.c_double]":
    """They can be written. The library must be libkiln_refit.so."""
    find = library().kiln_refit_numbers
    find.restype = ctypes.c_void_p
    return ctypes.cast(find(int(arch.removeprefix("sm_"))), ctypes.POINTER(ctypes.c_double))


@contextlib.contextmanager
def _with_number(call: Call, context: kiln.Context) -> Iterator[None]:
    if call.number is None:
        yield
        return
    values, place = table_values(str(context.arch)), call.number[0]
    kept, values[place] = values[place], call.number[1]
    try:
        yield
    finally:
        values[place] = kept


def _load(call: Call, context: kiln.Context) -> kiln.Op:
    return kiln.load(call.op, context=context, **json.loads(call.fields))


def plan(call: Call, context: kiln.Context) -> tuple[kiln.Op, dict[str, Any]]:
    """The op, and arrays that only describe the call. Refuses a tile that would be passed over."""
    arrays = {}
    for each in call.operands:
        dtype = np.dtype(DTYPES[each.dtype or call.dtype])
        stored = np.empty(each.stored_shape(), dtype)[..., : each.shape[-1]]
        arrays[each.name] = stored.transpose(each.axes) if each.axes else stored
    op = _load(call, context)
    if json.loads(call.fields).get("tile") and op.plan(**arrays)[0].tile_origin != "pinned":
        raise RuntimeError(f"the tile does not suit {call}")
    return op, arrays


def launches(call: Call, context: kiln.Context) -> Hashable:
    with _with_number(call, context):
        op, arrays = plan(call, context)
        return tuple((hash(step.source), step.grid) for step in op.plan(**arrays))


def _compile(call: Call, arch: str) -> None:
    with kiln.Context(arch) as context, _with_number(call, context):
        op, arrays = plan(call, context)
        op.prepare(**arrays)


def compile_all(calls: Sequence[Call], arch: str) -> None:
    """Neighbours mostly share their kernels, so each process takes a few at a time."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, calls, [arch] * len(calls), chunksize=4))


def describe_gpu() -> tuple[str, str, int, int]:
    """Its name, architecture, count of SMs and bytes of L2 cache."""
    import torch

    context, card = kiln.default_context(), torch.cuda.get_device_properties(0)
    name = context.device_name.removeprefix("NVIDIA ")
    return name, str(context.arch), card.multi_processor_count, card.L2_cache_size


def _time(call: Call, l2_bytes: int) -> float:
    import torch

    def random(operand: Operand) -> torch.Tensor:
        dtype = getattr(torch, np.dtype(DTYPES[operand.dtype or call.dtype]).name)
        stored = torch.empty(operand.stored_shape(), dtype=dtype, device="cuda")
        filled = stored.normal_() if stored.is_floating_point() else stored.random_()
        cut = filled[..., : operand.shape[-1]]
        return cut.permute(operand.axes) if operand.axes else cut

    op = _load(call, kiln.default_context())
    count = min(math.ceil(L2_MULTIPLE * l2_bytes / call.bytes()), MOST_SETS) if call.cold else 1
    sets = [{each.name: random(each) for each in call.operands} for _ in range(count)]
    repeats = count * math.ceil(LAUNCHES / count)
    op.prepare(**sets[0])
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        for index in range(repeats):
            op(**sets[index % count])
        graph.capture_end()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(LAPS + 1)]
    for mark in marks:  # the first lap warms up
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    laps = [float(marks[i].elapsed_time(marks[i + 1])) for i in range(LAPS)]
    return 1e3 * statistics.median(laps) / repeats


def time_calls(calls: list[Call]) -> list[float]:
    """The median microseconds of each, in a graph, on random data."""
    _, arch, _, l2_bytes = describe_gpu()
    compile_all(calls, arch)
    times = []
    for call in calls:
        with _with_number(call, kiln.default_context()):
            times.append(_time(call, l2_bytes))
    return times
