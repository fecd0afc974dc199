"""Races kiln against PyTorch on one row: check each result, then time all contenders in turn."""

import ctypes
import importlib.metadata
import json
import math
import random
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch

import groups
import kiln
from results import COMPILED, EAGER, KILN, Result, WrongResultError
from row import Peer, Row, normal

LEAST_SETS = 4
MOST_SETS = 64  # so a call of under a megabyte stays in the L2 cache, as it does in a model
LEAST_LAUNCHES = 8  # in a graph, so that the graph's own start counts for little
L2_MULTIPLE = 4  # a set is met again after at least this many L2 caches of traffic
WARM_LAPS, LAPS = 3, 24

Inputs = Sequence[torch.Tensor]


def compiled(peer: Peer) -> Peer:
    """The peer as torch.compile makes it for one static shape, or an error: never a fallback."""

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        return peer(*inputs)

    torch.compiler.reset()
    # Cached autotuning would have been timed while other workers shared the GPU.
    options = {"autotune_local_cache": False}
    return cast(Peer, torch.compile(call, fullgraph=True, dynamic=False, options=options))


def configure_peers(row: Row) -> None:
    """Left to itself, cuDNN would not search for its best kernel, and would take f32 for tf32."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = row.tf32


def precompile(group: str, name: str, with_compiler: bool) -> None:
    """Leaves the row's kernels in kiln's, PyTorch's and Triton's caches on disk."""
    row = groups.rows(group)[name]
    configure_peers(row)
    inputs = row.make_inputs()
    (compiled(row.peer) if with_compiler and row.compiles else row.peer)(*inputs)
    if row.program:
        row.program(*inputs)
    else:
        kiln.load(row.op, **row.fields).prepare(row.arguments(inputs))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def driver_version() -> str:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def start_up(with_compiler: bool) -> dict[str, str]:
    """Pays this process's one-off costs, and names the card and the software."""
    if with_compiler:
        compiled(torch.neg)(normal("f32", 64)())
    context = kiln.default_context()
    names = {"GPU": context.device_name, "kiln": kiln.version(), "PyTorch": str(torch.__version__)}
    names["Driver"] = driver_version()
    for package in importlib.metadata.distributions():
        name = package.metadata["Name"] or ""
        if name.startswith(("triton", "cupy")):
            names[name] = package.version
    return names


def require_no_worse(out: torch.Tensor, peer_out: torch.Tensor, exact: torch.Tensor) -> None:
    for order in math.inf, 2:
        ours, theirs = (torch.linalg.vector_norm(x - exact, order).item() for x in (out, peer_out))
        if not ours <= 2 * theirs:
            raise WrongResultError(f"the error's {order}-norm is {ours}, and the peer's {theirs}")


def require_right(row: Row, inputs: Inputs, out: torch.Tensor) -> None:
    if row.check:
        row.check(inputs, out)
        return
    if row.exact:
        require_no_worse(out, row.peer(*inputs), row.exact(*inputs))
        return
    if row.tolerance:
        expected = row.peer(*(x.double() if x.is_floating_point() else x for x in inputs))
    else:
        expected = row.peer(*inputs)
    if out.shape != expected.shape:
        raise WrongResultError(f"the shape is {list(out.shape)}, not {list(expected.shape)}")
    if row.tolerance:
        size, rounding = expected.abs(), torch.finfo(out.dtype).eps / 2
        allowed = size * (rounding + row.tolerance) + row.tolerance * size.square().mean().sqrt()
        right = (out.double() - expected).abs() <= allowed  # false for a NaN on either side
    else:
        right = out == expected.to(out.dtype)
    if not right.all():
        wrong = (~right).reshape(-1).nonzero()
        first = int(wrong[0])
        raise WrongResultError(
            f"{len(wrong)} of {out.numel()} elements differ; element {first} is "
            f"{out.reshape(-1)[first].item()}, not {expected.reshape(-1)[first].item()}"
        )


class Contender:
    """A graph that runs `launch` on each set in turn, and the outputs that it writes."""

    def __init__(self, launch: Callable[[int], torch.Tensor], sets: int) -> None:
        for index in range(sets):  # nothing may compile inside the capture
            launch(index)
        # A graph holds only addresses. The closure owns the tensors and the op behind them, and the
        # next capture would give any that were freed back to the driver.
        self.launch = launch
        self.launches = sets * math.ceil(LEAST_LAUNCHES / sets)
        self.outputs: dict[int, torch.Tensor] = {}
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for turn in range(self.launches):
                # A peer allocates its output. Freed only now, that memory is what it gets again,
                # so every contender writes one buffer a set.
                self.outputs.pop(turn % sets, None)
                self.outputs[turn % sets] = launch(turn % sets)


def enter_kiln(row: Row, sets: Sequence[Inputs], op: kiln.Op) -> Contender:
    operands = [row.arguments(inputs) for inputs in sets]
    outputs = [op(each) for each in operands]
    if isinstance(outputs[0], tuple):
        for given, written in zip(operands, outputs, strict=True):
            given.update(zip(op.outputs, written, strict=False))
        outputs = [given["out" if "out" in op.outputs else op.outputs[0]] for given in operands]
    elif op.outputs:
        operands = [
            given | {op.outputs[0]: out} for given, out in zip(operands, outputs, strict=True)
        ]

    def launch(index: int) -> torch.Tensor:
        op(operands[index])
        return cast(torch.Tensor, outputs[index])

    contender = Contender(launch, len(sets))
    for out in outputs if op.outputs else []:  # an op that works in place needs what is there
        out.untyped_storage().fill_(0xFF)  # NaN, -1 or 255
    contender.graph.replay()
    torch.cuda.synchronize()
    kiln.default_context().poll()
    for inputs, out in zip(sets, outputs, strict=True):
        require_right(row, inputs, out)
    return contender


def enter_peer(peer: Peer, sets: Sequence[Inputs]) -> Contender:
    return Contender(lambda index: peer(*sets[index]), len(sets))


def enter_program(row: Row, program: Peer, sets: Sequence[Inputs]) -> Contender:
    contender = enter_peer(program, sets)
    contender.graph.replay()
    for index, out in contender.outputs.items():
        require_right(row, sets[index], out)
    return contender


def enter_rivals(row: Row, sets: Sequence[Inputs], result: Result) -> dict[str, Contender]:
    entered = {}
    for name, rival in row.rivals.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a back end that refuses warns of each reason
                rival(*sets[0])
        except RuntimeError as refusal:
            result.refusals[name] = str(refusal)
            continue
        try:
            entered[name] = enter_peer(rival, sets)
        except RuntimeError as problem:
            result.note(name, problem)
            torch.cuda.synchronize()
    for name, make in row.rival_ops.items():
        try:
            op = make()
            entered[name] = enter_kiln(row, sets, op)
            result.tiles[name] = tiles(op, row, sets[0])
        except (kiln.Error, WrongResultError) as problem:
            result.note(name, problem)
    return entered


def median_microseconds(contenders: Mapping[str, Contender]) -> dict[str, float]:
    """Each lap has a new order: the card slows when it warms, and its clock depends on the power
    that the contender before drew. Nothing waits until the end, so the host stays ahead of the GPU
    and no interval includes its time."""
    names, order = list(contenders), random.Random(0)
    laps = range(-WARM_LAPS, LAPS)
    turns = [(lap, name) for lap in laps for name in order.sample(names, len(names))]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    marks[0].record()
    for (_, name), mark in zip(turns, marks[1:], strict=True):
        contenders[name].graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times: dict[str, list[float]] = {name: [] for name in names}
    for (lap, name), start, end in zip(turns, marks, marks[1:], strict=False):
        if lap >= 0:
            times[name].append(start.elapsed_time(end) * 1e3 / contenders[name].launches)
    return {name: statistics.median(values) for name, values in times.items()}


def tiles(op: kiln.Op, row: Row, inputs: Inputs) -> list[dict[str, Any]]:
    steps = op.plan(row.arguments(inputs))
    return [{"kernel": step.kernel, **step.tile} for step in steps]


def race(group: str, name: str, variants: Sequence[dict[str, Any]], with_compiler: bool) -> Result:
    """`variants` are overrides of the spec, each of which makes one more contender."""
    row = groups.rows(group)[name]
    torch.manual_seed(0)
    configure_peers(row)
    sets = [row.make_inputs()]
    result = Result(group, name, row.bar, bytes_moved=row.bytes_moved(sets[0], row.peer(*sets[0])))
    result.flops = row.flops
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    enough = 1 + math.ceil(L2_MULTIPLE * l2_bytes / result.bytes_moved)
    sets += (row.make_inputs() for _ in range(min(max(enough, LEAST_SETS), MOST_SETS) - 1))

    contenders = {}
    ours = {f"{KILN} {json.dumps(each)}" if each else KILN: each for each in ({}, *variants)}
    theirs = [EAGER, COMPILED] if with_compiler and row.compiles else [EAGER]
    for title in [*ours, *theirs] if row.peer_races else ours:
        try:
            if title in ours and row.program:
                contenders[title] = enter_program(row, row.program, sets)
            elif title in ours:
                op = kiln.load(row.op, **{**row.fields, **ours[title]})
                contenders[title] = enter_kiln(row, sets, op)
                result.tiles[title] = tiles(op, row, sets[0])
            else:
                peer = compiled(row.peer) if title == COMPILED else row.peer
                contenders[title] = enter_peer(peer, sets)
        except Exception as problem:
            result.note(title, problem)
            torch.cuda.synchronize()  # raises if that was a fault, which only a new process mends
    contenders |= enter_rivals(row, sets, result)
    result.figures = median_microseconds(contenders)
    return result
