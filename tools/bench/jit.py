"""Measures of the JIT itself: launch overhead, compile time, cache time and size."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import binding
import groups
import kiln
import raw_kernel
from kiln._library import library_path
from launch import NEW_SHAPES, Launch
from programs import built
from results import KILN, NOISE, Result, WrongResultError
from row import normal

GROUP, NEW_KERNEL = "jit", "a new elementwise spec to its first launch"
FRESH_KERNELS, STALL_SIZES, JOB_SIZES = 9, 200, 12
TIMER_WRONG_RESULT = 3  # jit-timer's exit status

AddConstant = Callable[[float], object]


def run_timer(mode: str, *arguments: str, given: str = "") -> dict[str, float]:
    library = Path(library_path())
    places = library.parent / "jit-timer", library.parent.parent / "tools" / "bench" / "jit-timer"
    timer = os.environ.get("KILN_JIT_TIMER") or next(filter(Path.is_file, places), None)
    if not timer:
        raise FileNotFoundError(f"no jit-timer beside {library}: build it, or set KILN_JIT_TIMER")
    with tempfile.TemporaryDirectory() as cache:
        # Preloaded, the library that the other rows use serves wherever the timer was copied to.
        environment = {**os.environ, "LD_PRELOAD": str(library)}
        command = [os.path.abspath(timer), mode, cache, *arguments]
        done = subprocess.run(
            command, input=given, env=environment, capture_output=True, text=True, check=False
        )
    if done.returncode:
        kind = WrongResultError if done.returncode == TIMER_WRONG_RESULT else ChildProcessError
        raise kind(done.stderr.strip() or f"jit-timer ended with status {done.returncode}")
    return dict(json.loads(done.stdout))


def time_calls(mode: str, launch: Launch, sizes: Iterable[int]) -> dict[str, float]:
    return run_timer(mode, launch.op, json.dumps(launch.fields), given=launch.workloads(sizes))


_launch_times: dict[str, dict[str, float]] = {}  # one run of the timer gives both measures


def host_time(launch: Launch, kind: str, result: Result) -> None:
    if launch.name not in _launch_times:
        _launch_times[launch.name] = time_calls("launch", launch, range(1, NEW_SHAPES + 1))
    times = _launch_times[launch.name]
    result.figures = {KILN: times[kind], "cuLaunchKernel": times["bare"]}


def cached_kernel(result: Result) -> None:
    result.figures = {KILN: run_timer("cached")["kiln"] / 1e3, "limit": 1.0}


def library_size(result: Result) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder, "libkiln.so")
        subprocess.run(["strip", "-o", stripped, library_path()], check=True)
        result.figures = {KILN: stripped.stat().st_size / 1e6, "limit": 1.5}


def _enter_kiln(x: torch.Tensor, out: torch.Tensor) -> AddConstant:
    def add(value: float) -> None:
        outputs = [{"name": "out", "expr": f"x + {value}"}]
        spec = {"kiln": 1, "family": "elementwise", "inputs": [{"name": "x"}], "outputs": outputs}
        compiles = context.counters.compiles
        kiln.load(spec, context=context)(x, out=out)
        if context.counters.compiles == compiles:
            raise RuntimeError("the new spec compiled nothing")

    context = kiln.Context(cache_dir=os.environ["KILN_CACHE_DIR"])
    return add


def _enter_triton(x: torch.Tensor, out: torch.Tensor) -> AddConstant:
    import triton_add

    return lambda value: triton_add.add_constant(x, out, value)


def _enter_cupy(x: torch.Tensor, out: torch.Tensor) -> AddConstant:
    import cupy

    def add(value: float) -> None:
        cupy.ElementwiseKernel("float32 x", "float32 y", f"y = x + {value}f", "add_value")(*arrays)

    arrays = cupy.from_dlpack(x), cupy.from_dlpack(out)
    return add


def _first_launch_milliseconds(
    add: AddConstant, x: torch.Tensor, out: torch.Tensor, value: float
) -> float:
    out.fill_(torch.nan)
    torch.cuda.synchronize()
    start = time.perf_counter()
    add(value)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not torch.equal(out, x + value):
        raise WrongResultError(f"x + {value} is wrong")
    return seconds * 1e3


def new_kernel(result: Result) -> None:
    """Needs a process that has not used CUDA yet, since it moves every cache to an empty folder."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        for variable in "KILN_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH":
            os.environ[variable] = os.path.join(folder, variable)
        x = normal("f32", 2**20)()
        out = torch.empty_like(x)
        contenders = {}
        for name, enter in (KILN, _enter_kiln), ("Triton", _enter_triton), ("CuPy", _enter_cupy):
            try:
                add = enter(x, out)
                _first_launch_milliseconds(add, x, out, 0.25)  # loads its compiler
                contenders[name] = add
            except Exception as problem:
                result.note(name, problem)
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for lap in range(FRESH_KERNELS):
            for name, add in contenders.items():
                times[name].append(_first_launch_milliseconds(add, x, out, lap + 1.5))
    result.figures = {name: statistics.median(values) for name, values in times.items()}


def _new_hopper_kernel(result: Result, name: str, field: str, expr: str, *inputs: object) -> None:
    seconds = []
    with kiln.Context(cache_dir="") as context:
        kiln.load("abs", context=context).prepare(inputs[0])  # loads NVRTC
        for lap in range(1, 4):
            start = time.perf_counter()
            kiln.load(name, context=context, **{field: f"{expr} * {lap}"})(*inputs)
            context.synchronize()
            seconds.append(time.perf_counter() - start)
    result.figures = {KILN: statistics.median(seconds), "limit": 2.0}


def new_matmul(result: Result) -> None:
    x, bias = normal("bf16", 4096, 4096)(), normal("bf16", 4096)()
    _new_hopper_kernel(result, "linear", "epilogue", "gelu_tanh(acc)", x, x, bias)


def new_attention(result: Result) -> None:
    x = normal("bf16", 1, 16, 4096, 128)()
    _new_hopper_kernel(result, "attention", "score", "s", x, x, x)


def many_sines(result: Result) -> None:
    x, seconds = normal("f32", 2**20)(), []
    with kiln.Context(cache_dir="") as context:
        kiln.load("abs", context=context).prepare(x)  # loads NVRTC
        for lap in range(3):
            factors = range(lap + 1, lap + 31)
            outputs = [{"name": "out", "expr": " + ".join(f"sin({k} * x)" for k in factors)}]
            start = time.perf_counter()
            out = kiln.load("sin", context=context, outputs=outputs)(x)
            context.synchronize()
            seconds.append(time.perf_counter() - start)
            expected = torch.stack([(k * x).double().sin() for k in factors]).sum(0)
            if not torch.allclose(out.double(), expected, rtol=0, atol=1e-4):
                raise WrongResultError("the sum of 30 sines is wrong")
    result.figures = {KILN: statistics.median(seconds), "limit": 1.0}


def longest_stall(launch: Launch, result: Result) -> None:
    sizes = random.Random(0).choices(range(1, NEW_SHAPES + 1), k=STALL_SIZES)
    result.figures = {KILN: time_calls("stall", launch, sizes)["longest"] / 1e3, "limit": 2.0}


def recorded_job(launch: Launch, result: Result) -> None:
    sizes = random.Random(0).choices(range(1, NEW_SHAPES + 1), k=JOB_SIZES)
    with tempfile.TemporaryDirectory() as folder:
        calls, shipped = f"{folder}/calls", f"{folder}/shipped"
        with mock.patch.dict(os.environ, KILN_RECORD=calls):
            compiling = time_calls("job", launch, sizes)["job"]
        command = [built("KILN_CLI", "cli/kiln"), "compile", calls, "--workloads-only"]
        subprocess.run([*command, "--cache", shipped], check=True, capture_output=True)
        with mock.patch.dict(os.environ, KILN_CACHE_PATH=shipped, KILN_NVRTC=f"{folder}/absent"):
            deployed = time_calls("job", launch, sizes)["job"]
    result.figures = {KILN: deployed, "with NVRTC": compiling}


class Measure(NamedTuple):
    take: Callable[[Result], None]
    unit: str
    bar: float


MEASURES = {
    **{
        f"host time of a {words}: {launch.name}": Measure(
            partial(host_time, launch, kind), "µs", 1 / most
        )
        for words, kind, most in (("warm launch", "warm", 1.15), ("new shape", "new", 3))
        for launch in groups.launches()
    },
    **{name: Measure(take, "µs", 1.0) for name, take in binding.MEASURES.items()},
    **{
        f"the longest launch after the first, compiling in the background: {launch.name}": Measure(
            partial(longest_stall, launch), "ms", 1.0
        )
        for launch in groups.launches()
    },
    **{
        f"a job from a recorded cache, with no NVRTC: {launch.name}": Measure(
            partial(recorded_job, launch), "µs", 1 - NOISE
        )
        for launch in groups.launches()
        if launch.name in ("linear", "layer_norm")
    },
    NEW_KERNEL: Measure(new_kernel, "ms", 1.0),
    "a new spec of 30 sines to its first launch": Measure(many_sines, "s", 1.0),
    "a cached kernel from disk to its first launch": Measure(cached_kernel, "ms", 1.0),
    "a new Hopper matmul with an epilogue to its first launch": Measure(new_matmul, "s", 1.0),
    "a new Hopper attention kernel to its first launch": Measure(new_attention, "s", 1.0),
    **{
        f"a custom spec against CuPy: {name}": Measure(partial(raw_kernel.race, name), "µs", 1.0)
        for name in raw_kernel.KERNELS
    },
    "size of the stripped library": Measure(library_size, "MB", 1.0),
}


def measure(name: str) -> Result:
    take, unit, bar = MEASURES[name]
    result = Result(GROUP, name, bar, unit)
    try:
        take(result)
    except WrongResultError as problem:
        result.note(KILN, problem)
    return result
