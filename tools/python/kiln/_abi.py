"""The part of <kiln/kiln.h> and <kiln/tune.h> that the binding uses, as ctypes declarations."""

import enum
from collections.abc import Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, ClassVar

MAX_RANK = 12
TILE_TEXT = 256

# kiln_dtype, by the name that NumPy, CuPy and PyTorch all use.
DTYPES = {
    "float16": 1,
    "bfloat16": 2,
    "float32": 3,
    "float64": 4,
    "uint8": 5,
    "int32": 6,
    "uint32": 7,
    "int64": 8,
    "int8": 9,
    "int16": 10,
    "uint16": 11,
    "float8_e4m3fn": 12,
    "float8_e5m2": 13,
}
DTYPE_NAMES = {number: name for name, number in DTYPES.items()}


def dense_strides(shape: Sequence[Any], outermost_first: Sequence[int] = ()) -> list[Any]:
    """The strides of an array with no gaps, whose axes are stored in that order or their own."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(outermost_first or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return strides


def storage_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes, outermost first. Of two with one stride, the inner has extent 1."""
    return sorted(range(len(shape)), key=lambda axis: (-strides[axis], -shape[axis]))


class Role(enum.IntEnum):
    INPUT = 0
    OUTPUT = 1
    IN_PLACE = 2
    SCALAR = 3


LogFunction = CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class Sized(Structure):
    """A struct that may grow, and so starts with its own size."""

    _fields_: ClassVar[Any] = (("size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(size=sizeof(self), **fields)


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class Arg(Structure):
    _fields_ = (("name", c_char_p), ("tensor", POINTER(Tensor)), ("scalar", c_double))


class Options(Sized):
    _fields_ = (
        ("device", c_char_p),
        ("cache_dir", c_char_p),
        ("log", LogFunction),
        ("log_user", c_void_p),
        ("strict", c_int64),
        ("no_custom", c_int64),
        ("background", c_int64),
    )


class ContextInfo(Sized):
    _fields_ = (
        ("device", c_char_p),
        ("device_name", c_char_p),
        ("arch", c_char_p),
        ("cache_dir", c_char_p),
        ("cache_path", c_char_p),
        ("compiles", c_uint64),
        ("cache_hits", c_uint64),
        ("cache_damaged", c_uint64),
        ("fallbacks", c_uint64),
        ("downgrades", c_uint64),
        ("stand_ins", c_uint64),
    )


class OpInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("family", c_char_p),
        ("operand_count", c_size_t),
        ("workload_count", c_size_t),
        ("dtypes", c_uint64),
    )


class OperandInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("role", c_int),
        ("optional", c_int32),
        ("dtypes", c_uint64),
        ("default_value", c_double),
    )


class StepInfo(Sized):
    _fields_ = (
        ("kernel", c_char_p),
        ("tile", c_char_p),
        ("tile_origin", c_char_p),
        ("source", c_char_p),
        ("grid", c_uint32 * 3),
        ("threads", c_uint32),
        ("shared_bytes", c_uint64),
    )


class PrecompileOptions(Sized):
    _fields_ = (
        ("dtypes", c_uint64),
        ("ptx_only", c_int64),
        ("shard", c_uint32),
        ("shard_count", c_uint32),
        ("check", c_int64),
        ("on_missing", c_void_p),
        ("user", c_void_p),
        ("workloads_only", c_int64),
    )


class PrecompileResult(Sized):
    _fields_ = (
        ("kernels", c_uint64),
        ("compiled", c_uint64),
        ("driver_version", c_int64),
        ("cubin_driver_version", c_int64),
        ("missing", c_uint64),
    )


class VerifyOptions(Sized):
    _fields_ = (("dtypes", c_uint64), ("seed", c_uint64), ("workload", c_void_p))


class VerifyResult(Sized):
    _fields_ = (("calls", c_uint64), ("elements", c_uint64))


class BenchResult(Sized):
    _fields_ = (("microseconds", c_double), ("bytes", c_double), ("flops", c_double))


class TuneResult(Sized):
    _fields_ = (
        ("default_tile", c_char * TILE_TEXT),
        ("winner_tile", c_char * TILE_TEXT),
        ("default_origin", c_char * 16),
        ("default_microseconds", c_double),
        ("winner_microseconds", c_double),
        ("noise", c_double),
        ("tried", c_uint64),
        ("candidates", c_uint64),
        ("finished", c_int32),
        ("saved", c_int32),
    )


class TuneProgress(Sized):
    _fields_ = (
        ("candidate", c_void_p),
        ("tried", c_uint64),
        ("candidates", c_uint64),
        ("best_microseconds", c_double),
        ("seconds_left", c_double),
        ("compiling", c_char * TILE_TEXT),
        ("result", c_void_p),
    )


TuneFunction = CFUNCTYPE(c_int, c_void_p, POINTER(TuneProgress))


class TuneOptions(Sized):
    _fields_ = (
        ("output", c_char_p),
        ("budget_seconds", c_double),
        ("jobs", c_uint64),
        ("exhaustive", c_int32),
        ("dry_run", c_int32),
        ("progress", TuneFunction),
        ("user", c_void_p),
        ("earlier", c_void_p),
        ("earlier_count", c_size_t),
        ("compile_seconds", c_double),
    )


STATUS = c_int
_CALL = (c_void_p, POINTER(Arg), c_size_t)  # an op, its arguments and their count

# The result type, then the parameters' types.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "kiln_version": (c_char_p,),
    "kiln_last_error": (c_char_p,),
    "kiln_builtin_name": (c_char_p, c_size_t),
    "kiln_open": (STATUS, POINTER(Options), POINTER(c_void_p)),
    "kiln_close": (None, c_void_p),
    "kiln_context_describe": (STATUS, c_void_p, POINTER(ContextInfo)),
    "kiln_synchronize": (STATUS, c_void_p, c_void_p),
    "kiln_wait_for_compiles": (STATUS, c_void_p),
    "kiln_poll": (STATUS, c_void_p),
    "kiln_op_load": (STATUS, c_void_p, c_char_p, c_char_p, POINTER(c_void_p)),
    "kiln_op_parse": (STATUS, c_void_p, c_char_p, c_size_t, c_char_p, POINTER(c_void_p)),
    "kiln_op_free": (None, c_void_p),
    "kiln_op_describe": (STATUS, c_void_p, POINTER(OpInfo)),
    "kiln_op_operand": (STATUS, c_void_p, c_size_t, POINTER(OperandInfo)),
    "kiln_launch": (STATUS, *_CALL, c_void_p),
    "kiln_infer_layout": (STATUS, *_CALL, c_char_p, POINTER(Tensor)),
    "kiln_prepare": (STATUS, *_CALL, POINTER(c_size_t)),
    "kiln_plan_create": (STATUS, *_CALL, POINTER(c_void_p)),
    "kiln_plan_free": (None, c_void_p),
    "kiln_plan_steps": (c_size_t, c_void_p),
    "kiln_plan_step": (STATUS, c_void_p, c_size_t, POINTER(StepInfo)),
    "kiln_plan_ptx": (STATUS, c_void_p, c_size_t, POINTER(c_char_p)),
    "kiln_core_count": (c_size_t,),
    "kiln_dtype_name": (c_char_p, c_int),
    "kiln_dtype_size": (c_size_t, c_int),
    "kiln_dtype_parse": (STATUS, c_char_p, POINTER(c_int)),
    "kiln_op_workload": (STATUS, c_void_p, c_size_t, c_int, POINTER(c_void_p)),
    "kiln_workload_parse": (STATUS, c_void_p, c_char_p, POINTER(c_void_p)),
    "kiln_workload_free": (None, c_void_p),
    "kiln_workload_args": (POINTER(Arg), c_void_p, POINTER(c_size_t)),
    "kiln_precompile": (STATUS, c_void_p, POINTER(PrecompileOptions), POINTER(PrecompileResult)),
    "kiln_verify": (STATUS, c_void_p, POINTER(VerifyOptions), POINTER(VerifyResult)),
    "kiln_bench": (STATUS, c_void_p, c_void_p, POINTER(BenchResult)),
    "kiln_tune": (STATUS, c_void_p, c_void_p, POINTER(TuneOptions), POINTER(TuneResult)),
}
