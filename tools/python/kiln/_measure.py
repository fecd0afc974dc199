"""An op's methods that work on made-up data: timing, verifying, tuning and precompiling."""

import abc
import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from ctypes import c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kiln import _abi
from kiln._call import Call
from kiln._context import Context, default_context
from kiln._library import decode, encode, library, refusal
from kiln._operands import Operands
from kiln._progress import Listener, Progress, listener
from kiln._recipe import Recipe, to_json

if TYPE_CHECKING:
    from kiln._op import Op

Workload = Mapping[str, Any] | int  # as in a spec's "workloads", or the index of one there

_ALIGNMENT = 16  # bytes: no kernel asks for more


@dataclass(frozen=True)
class Timing:
    """The median time of a launch, the least bytes that it moves, and its arithmetic."""

    microseconds: float
    bytes: float
    flops: float


@dataclass(frozen=True)
class Verification:
    """The calls that agreed with the reference, and the elements in their outputs."""

    calls: int
    elements: int


@dataclass(frozen=True)
class Tuning:
    """`op` runs the winner. `finished` is false when the budget cut the search short."""

    op: "Op"
    tile: dict[str, Any]
    microseconds: float
    default_tile: dict[str, Any]
    default_microseconds: float
    tried: int
    candidates: int
    finished: bool


@dataclass(frozen=True)
class Precompilation:
    """The kernels that the op needs, those that the cache lacked, and the oldest driver for all."""

    kernels: int
    compiled: int
    missing: int
    driver_version: int


def _dtype_mask(dtypes: Sequence[object]) -> int:
    """Takes names in any usual spelling, and the dtype objects of NumPy and PyTorch."""
    mask = 0
    for dtype in [dtypes] if isinstance(dtypes, str) else dtypes:
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        number = c_int()
        library().kiln_dtype_parse(encode(name), number)
        mask |= 1 << number.value
    return mask


def _short_name(dtype: int) -> str:
    return decode(library().kiln_dtype_name(dtype))


def _workload_fields(
    operands: Operands, tensors: Mapping[str, _abi.Tensor], scalars: Mapping[str, float]
) -> dict[str, Any]:
    fields: dict[str, Any] = {"dtype": "", "shapes": {}, "strides": {}, "offsets": {}, "dtypes": {}}
    for name, tensor in tensors.items():
        shape = fields["shapes"][name] = tensor.shape[: tensor.rank]
        if (strides := tensor.strides[: tensor.rank]) != _abi.dense_strides(shape):
            fields["strides"][name] = strides
        if offset := (tensor.data or 0) % _ALIGNMENT:
            fields["offsets"][name] = offset // library().kiln_dtype_size(tensor.dtype)
        if not (choices := operands.by_name[name].dtypes):
            fields["dtype"] = _short_name(tensor.dtype)
        elif len(choices) > 1:
            fields["dtypes"][name] = _short_name(tensor.dtype)
    fields["scalars"] = {name: x + 0 for name, x in scalars.items() if math.isfinite(x)}
    return {key: value for key, value in fields.items() if value}


def _parsed_fields(operands: Operands, workload: c_void_p) -> dict[str, Any]:
    args = library().kiln_workload_args(workload, count := c_size_t())[: count.value]
    tensors = {decode(arg.name): arg.tensor.contents for arg in args if arg.tensor}
    scalars = {decode(arg.name): arg.scalar for arg in args if not arg.tensor}
    return _workload_fields(operands, tensors, scalars)


@contextlib.contextmanager
def _parsed(op: c_void_p, workload: Workload) -> Iterator[c_void_p]:
    handle = c_void_p()
    if isinstance(workload, Mapping):
        library().kiln_workload_parse(op, to_json("the workload", workload), handle)
    elif isinstance(workload, int) and workload >= 0:
        library().kiln_op_workload(op, workload, 0, handle)
    else:
        raise refusal(
            f"the workload is a {type(workload).__qualname__}: want a dict, such as "
            "op.workload(...) makes from arrays, or the index of one in the spec"
        )
    try:
        yield handle
    finally:
        library().kiln_workload_free(handle)


class Measurable(abc.ABC):
    """Each method works in `context`, else in the op's, else in the default one of the first GPU.

    `progress` is a function that takes each Progress, or whether to print some to stderr.
    """

    name: str
    _context: Context | None
    _operands: Operands
    _recipe: Recipe

    @abc.abstractmethod
    def _handle(self, context: Context) -> c_void_p: ...

    @abc.abstractmethod
    def _dry_call(self, inputs: Sequence[Any], operands: Mapping[str, Any]) -> Call: ...

    @abc.abstractmethod
    def _reloaded(self, spec: Any, overrides: Mapping[str, Any]) -> "Op": ...

    def _place(self, context: Context | None) -> Context:
        return context or self._context or default_context()

    def workload(self, /, *inputs: Any, **operands: Any) -> dict[str, Any]:
        """This call without its data, as a spec's "workloads" and the methods here take it."""
        call = self._dry_call(inputs, operands)
        call.tensors.pop("workspace", None)
        return _workload_fields(self._operands, call.tensors, call.scalars)

    def time(self, workload: Workload = 0, *, context: Context | None = None) -> Timing:
        """Times the kernels on random data, over enough copies that none stays in the L2 cache."""
        op, result = self._handle(self._place(context)), _abi.BenchResult()
        with _parsed(op, workload) as parsed:
            library().kiln_bench(op, parsed, result)
        return Timing(result.microseconds, result.bytes, result.flops)

    def verify(
        self,
        workload: Workload | None = None,
        *,
        dtypes: Sequence[object] = (),
        seed: int = 0,
        context: Context | None = None,
        progress: bool | Listener = True,
    ) -> Verification:
        """Checks the kernels against the CPU reference, and raises at the first wrong element.

        Without a workload, the calls are the family's awkward shapes and special values, in each of
        `dtypes` or else in all that the op takes.
        """
        op, report = self._handle(self._place(context)), listener(progress)
        if workload is None and any(not each.dtypes for each in self._operands.tensors()):
            each_dtype = [dtypes] if isinstance(dtypes, str) else dtypes or self._operands.dtypes
            masks = [_dtype_mask([dtype]) for dtype in each_dtype]
        else:
            masks = [_dtype_mask(dtypes)]
        calls = elements = 0
        with contextlib.nullcontext() if workload is None else _parsed(op, workload) as parsed:
            for done, mask in enumerate(masks, 1):
                options = _abi.VerifyOptions(dtypes=mask, seed=seed, workload=parsed)
                library().kiln_verify(op, options, result := _abi.VerifyResult())
                calls, elements = calls + result.calls, elements + result.elements
                report(Progress(f"verifying {self.name}", done, len(masks)))
        return Verification(calls, elements)

    def tune(
        self,
        workload: Workload = 0,
        *,
        output: str | os.PathLike[str] | None = None,
        budget_seconds: float = 45,
        exhaustive: bool = False,
        context: Context | None = None,
        progress: bool | Listener = True,
    ) -> Tuning:
        """Searches for the workload's fastest tile. This op stays as it is.

        `output` is a spec file that keeps the winner. An exception from `progress`, or Ctrl-C, ends
        the search, and is raised once the best so far has been saved. A budget of 0 is no limit.
        """
        place, report = self._place(context), listener(progress)
        raised: list[BaseException] = []

        def hear(_user: object, pointer: Any) -> int:
            try:
                step = pointer.contents
                best, left = step.best_microseconds or None, step.seconds_left or None
                if not raised:
                    report(Progress(f"tuning {self.name}", step.tried, step.candidates, best, left))
            except BaseException as problem:
                raised.append(problem)
            return len(raised)

        path = None if output is None else os.path.abspath(output)
        options = _abi.TuneOptions(
            output=path and encode(path),
            budget_seconds=budget_seconds,
            exhaustive=exhaustive,
            progress=_abi.TuneFunction(hear),
        )
        op, result = self._handle(place), _abi.TuneResult()
        try:
            with _parsed(op, workload) as parsed:
                fields = _parsed_fields(self._operands, parsed)
                library().kiln_tune(op, parsed, options, result)
        finally:
            if raised:
                raise raised[0]

        tile, overrides = json.loads(result.winner_tile), self._recipe.overrides
        if path:
            tuned = self._reloaded(path, overrides)
        else:
            entry = {"arch": place.arch, "gpu": place.device_name, "workload": fields, "tile": tile}
            entries = [entry, *overrides.get("tuned", ())]
            tuned = self._reloaded(self._recipe.spec, overrides | {"tuned": entries})
        return Tuning(
            op=tuned,
            tile=tile,
            microseconds=result.winner_microseconds,
            default_tile=json.loads(result.default_tile),
            default_microseconds=result.default_microseconds,
            tried=result.tried,
            candidates=result.candidates,
            finished=bool(result.finished),
        )

    def precompile(
        self,
        *,
        dtypes: Sequence[object] = (),
        ptx_only: bool = False,
        workloads_only: bool = False,
        check: bool = False,
        context: Context | None = None,
        progress: bool | Listener = True,
    ) -> Precompilation:
        """Fills the context's cache folder, so that every valid call runs with no compiler.

        A context for an architecture needs no GPU. `check` only counts what is missing.
        """
        op, mask = self._handle(self._place(context)), _dtype_mask(dtypes)
        report, cores = listener(progress), library().kiln_core_count()
        shards = 1 if check else max(8, cores)

        def compile_shard(shard: int) -> _abi.PrecompileResult:
            options = _abi.PrecompileOptions(
                dtypes=mask,
                ptx_only=ptx_only,
                workloads_only=workloads_only,
                shard=shard,
                shard_count=shards,
                check=check,
            )
            library().kiln_precompile(op, options, result := _abi.PrecompileResult())
            return result

        results, threads = [], ThreadPoolExecutor(cores)
        try:
            for future in as_completed([threads.submit(compile_shard, n) for n in range(shards)]):
                results.append(future.result())
                report(Progress(f"compiling {self.name}", len(results), shards))
        finally:
            threads.shutdown(cancel_futures=True)
        return Precompilation(
            kernels=sum(each.kernels for each in results),
            compiled=sum(each.compiled for each in results),
            missing=sum(each.missing for each in results),
            driver_version=max(each.driver_version for each in results),
        )
