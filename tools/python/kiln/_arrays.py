"""What the binding knows of NumPy, CuPy, PyTorch and other arrays with DLPack.

None is ever imported here: whoever holds an array has imported its framework already.
"""

import abc
import contextlib
import functools
import importlib
import numbers
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from kiln import _abi, _dlpack, _torch
from kiln._library import Error, Status, refusal

_EXCHANGE = "__dlpack_c_exchange_api__"


class View(NamedTuple):
    """An array as the library sees it."""

    framework: "Framework"
    device: str
    tensor: _abi.Tensor
    export: object = None  # keeps the memory in place


@functools.cache
def _name_of(dtype: object) -> str:
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def dtype_name(array: Any) -> str:
    return _name_of(getattr(array, "dtype", None))


def describe(
    name: str, dtype: object, data: int, shape: Sequence[int], strides: Sequence[int]
) -> _abi.Tensor:
    number = _abi.DTYPES.get("uint8" if _name_of(dtype) == "bool" else _name_of(dtype))
    if number is None:
        raise refusal(f"{name} has dtype {dtype}; kiln takes {', '.join(_abi.DTYPES)}, bool")
    if len(shape) > _abi.MAX_RANK:
        raise refusal(f"{name} has {len(shape)} axes; kiln takes at most {_abi.MAX_RANK}")
    return _abi.Tensor(data, number, len(shape), tuple(shape), tuple(strides))


def _tensor(name: str, array: Any, data: int, strides: Sequence[int]) -> _abi.Tensor:
    return describe(name, array.dtype, data, array.shape, strides)


def _gpu_index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


class Framework(abc.ABC):
    module_name: str
    array_class: str

    @property
    def module(self) -> Any:
        return sys.modules.get(self.module_name)

    @abc.abstractmethod
    def view(self, name: str, array: Any, written: bool, launched: bool) -> View:
        """Refuses an array whose memory does not hold its values as kiln reads them.

        An array that is not `launched` only describes a call, and needs no memory.
        """

    @abc.abstractmethod
    def offset(self, array: Any) -> int:
        """How many bytes into the memory of its base a view starts."""

    @abc.abstractmethod
    def allocate(
        self, like: Any, shape: Sequence[int], strides: Sequence[int], dtype: int, device: str
    ) -> Any:
        """A new array, in the order of the current stream. The strides, in elements, are those
        of a permuted contiguous array. `like` is the call's first array."""

    @abc.abstractmethod
    def constant(self, like: Any, number: float, dtype: int, device: str) -> Any:
        """A new 0-d array. A number past a floating dtype's range becomes what a cast gives."""

    def native_reader(self, kind: type) -> tuple[object, object] | None:
        """For the extension: the type's exchange interface and PyTorch's hooks, if it has them.
        With neither, it calls export(). None keeps the type from the extension."""
        return (None, None) if kind is getattr(self.module, self.array_class) else None

    def current_stream(self, device: str) -> int:
        return 0

    def entered(self, stream: object) -> contextlib.AbstractContextManager[object] | None:
        """Makes `stream` the current one for a while; None if it is not this framework's."""
        return None

    def allocating_on(self, stream: object) -> contextlib.AbstractContextManager[object]:
        # The frameworks hand out memory that earlier work on its stream may still be using.
        scope = contextlib.nullcontext() if stream is None else self.entered(stream)
        if scope is None:
            raise refusal(
                f"cannot allocate on a stream that is not a {self.module_name} stream object: "
                "pass the outputs too, and arrays for numbers"
            )
        return scope


class NumPy(Framework):
    module_name, array_class = "numpy", "ndarray"

    @staticmethod
    def element_strides(name: str, array: Any) -> list[int]:
        if not array.dtype.isnative:
            raise refusal(f"{name} is not in this machine's byte order")
        size = array.itemsize or 1
        axes = zip(array.shape, array.strides, strict=True)
        if any(stride % size for extent, stride in axes if extent > 1):
            raise refusal(f"{name} has strides {array.strides}, not whole {size}-byte elements")
        return [stride // size for stride in array.strides]

    @staticmethod
    def require_dtype(dtype: str) -> None:
        try:
            if dtype.startswith(("bfloat16", "float8")):
                importlib.import_module("ml_dtypes")
        except ImportError:
            message = f"a {dtype} output for NumPy or CuPy needs the ml_dtypes package"
            raise Error(Status.UNSUPPORTED, message) from None

    def view(self, name: str, array: Any, written: bool, launched: bool) -> View:
        if written and not array.flags.writeable:
            raise refusal(f"{name} is read-only, and the op writes it")
        strides = self.element_strides(name, array)
        return View(self, "cpu", _tensor(name, array, array.ctypes.data, strides))

    def offset(self, array: Any) -> int:
        owner = base = array
        while (base := getattr(base, "base", None)) is not None:  # as_strided adds a non-array
            owner = base if isinstance(base, self.module.ndarray) else owner
        # An array over a file or bytes may be viewed at a place that is no whole element.
        distance = int(array.ctypes.data - owner.ctypes.data)
        return distance - distance % int(array.itemsize)

    def export(self, array: Any) -> object:
        """The protocol's older form, which NumPy refuses for a read-only array."""
        return array.__dlpack__()

    def on(self, device: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def allocate(
        self, like: Any, shape: Sequence[int], strides: Sequence[int], dtype: int, device: str
    ) -> Any:
        self.require_dtype(name := _abi.DTYPE_NAMES[dtype])
        with self.on(device):
            if list(strides) == sorted(strides, reverse=True):
                return self.module.empty(shape, name)
            stored = _abi.storage_order(shape, strides)
            array = self.module.empty([shape[axis] for axis in stored], name)
        return array.transpose([stored.index(axis) for axis in range(len(shape))])

    def constant(self, like: Any, number: float, dtype: int, device: str) -> Any:
        self.require_dtype(name := _abi.DTYPE_NAMES[dtype])
        with self.on(device):
            return self.module.full((), number, name)


class CuPy(NumPy):
    module_name = "cupy"

    def view(self, name: str, array: Any, written: bool, launched: bool) -> View:
        tensor = _tensor(name, array, array.data.ptr, self.element_strides(name, array))
        return View(self, f"cuda:{array.device.id}", tensor)

    def offset(self, array: Any) -> int:
        return int(array.data.ptr - array.data.mem.ptr)

    def export(self, array: Any) -> object:
        if not array.flags.c_contiguous:  # DLPack would round strides that are not whole elements
            self.element_strides("an array", array)
        return array.__dlpack__(stream=-1)

    def on(self, device: str) -> contextlib.AbstractContextManager[object]:
        scope: contextlib.AbstractContextManager[object] = self.module.cuda.Device(
            _gpu_index(device)
        )
        return scope

    def current_stream(self, device: str) -> int:
        return int(self.module.cuda.get_current_stream(_gpu_index(device)).ptr)

    def entered(self, stream: Any) -> contextlib.AbstractContextManager[object] | None:
        streams = self.module.cuda.Stream, self.module.cuda.ExternalStream
        return stream if isinstance(stream, streams) else None


class PyTorch(Framework):
    module_name, array_class = "torch", "Tensor"

    def view(self, name: str, array: Any, written: bool, launched: bool) -> View:
        if not (array.is_cuda or array.is_cpu or (array.is_meta and not launched)):
            raise refusal(f"{name} is on device {array.device}; kiln runs on cuda and cpu")
        if array.layout != self.module.strided or array.is_nested:
            raise refusal(f"{name} is not a plain strided tensor")
        if array.is_neg() or array.is_conj():
            raise refusal(
                f"{name} is lazily negated or conjugated: call resolve_neg() or resolve_conj()"
            )
        if launched:
            _torch.require_storage(self.module, name, array)
        tensor = _tensor(name, array, array.data_ptr(), array.stride())
        device = f"cuda:{array.get_device()}" if array.is_cuda else array.device.type
        return View(self, device, tensor)

    def offset(self, array: Any) -> int:
        return int(array.storage_offset() * array.element_size())

    def native_reader(self, kind: type) -> tuple[object, object] | None:
        plain = kind in (self.module.Tensor, self.module.nn.Parameter) and hasattr(kind, _EXCHANGE)
        hooks = _torch.native_hooks(self.module) if plain else None
        return (getattr(kind, _EXCHANGE), hooks) if hooks else None

    def allocate(
        self, like: Any, shape: Sequence[int], strides: Sequence[int], dtype: int, device: str
    ) -> Any:
        kind = getattr(self.module, _abi.DTYPE_NAMES[dtype])
        return self.module.empty_strided(shape, strides, dtype=kind, device=device)

    def constant(self, like: Any, number: float, dtype: int, device: str) -> Any:
        torch = self.module
        kind = getattr(torch, _abi.DTYPE_NAMES[dtype])
        try:
            return torch.full((), number, dtype=kind, device=device)
        except (RuntimeError, OverflowError):  # full() refuses a number past the dtype's range
            return torch.full((), float(number), dtype=torch.float64, device=device).to(kind)

    def current_stream(self, device: str) -> int:
        return int(self.module.cuda.current_stream(_gpu_index(device)).cuda_stream)

    def entered(self, stream: object) -> contextlib.AbstractContextManager[object] | None:
        cuda = self.module.cuda
        return cuda.stream(stream) if isinstance(stream, cuda.Stream) else None


class DLPack(Framework):
    """Any other array, such as JAX's. New ones come from its array API namespace."""

    module_name = "PyTorch or CuPy"  # whose streams a call could allocate on

    def view(self, name: str, array: Any, written: bool, launched: bool) -> View:
        export = _dlpack.export(name, array)
        if written and not export.writable:
            raise refusal(f"{name} is read-only, and the op writes it")
        tensor = describe(name, export.dtype, export.data, export.shape, export.strides)
        return View(self, export.device, tensor, export)

    def offset(self, array: Any) -> int:
        return 0

    def native_reader(self, kind: type) -> tuple[object, object] | None:
        return (getattr(kind, _EXCHANGE), None) if hasattr(kind, _EXCHANGE) else None

    @staticmethod
    def create(like: Any, function: str, dtype: str, *arguments: object) -> Any:
        kind = type(like).__qualname__
        if not hasattr(like, "__array_namespace__"):
            raise refusal(
                f"cannot allocate beside a {kind}, which has no __array_namespace__: pass the "
                "outputs too, and arrays for numbers"
            )
        namespace = like.__array_namespace__()
        if hasattr(namespace, dtype):
            wanted = getattr(namespace, dtype)
            array = getattr(namespace, function)(*arguments, dtype=wanted, device=like.device)
            if array.dtype == wanted:
                return array
        message = f"{namespace.__name__} does not make {dtype} arrays, as it is set up"
        raise Error(Status.UNSUPPORTED, message)

    def allocate(
        self, like: Any, shape: Sequence[int], strides: Sequence[int], dtype: int, device: str
    ) -> Any:
        return self.create(like, "empty", _abi.DTYPE_NAMES[dtype], tuple(shape))

    def constant(self, like: Any, number: float, dtype: int, device: str) -> Any:
        return self.create(like, "full", _abi.DTYPE_NAMES[dtype], (), number)


_FRAMEWORKS, DLPACK = (PyTorch(), NumPy(), CuPy()), DLPack()


def framework_of(kind: type) -> Framework | None:
    for framework in _FRAMEWORKS:
        if issubclass(kind, getattr(framework.module, framework.array_class, ())):
            return framework
    return DLPACK if hasattr(kind, "__dlpack__") else None


def describe_type(kind: type) -> tuple[object, ...] | None:
    """How the extension reads arrays of this type, if it does."""
    framework = framework_of(kind)
    reader = framework and framework.native_reader(kind)
    return (framework, *reader) if reader else None


def as_number(value: Any) -> bool | int | float | None:
    """None for what is no real number. NumPy's bool and bfloat16 are not numbers.Real."""
    if hasattr(type(value), "__dlpack__"):
        return None
    numpy: Any = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, int):
        return value
    return float(value) if isinstance(value, numbers.Real) else None


def view_of(name: str, array: object, written: bool, launched: bool) -> View:
    if framework := framework_of(type(array)):
        return framework.view(name, array, written, launched)
    kind = type(array).__qualname__
    raise refusal(f"{name} is a {kind}; kiln takes arrays that have DLPack, and numbers")


def stream_handle(stream: object, device: str) -> int:
    if device == "cpu":
        raise refusal("the cpu device takes no stream")
    return stream_address(stream)


def stream_address(stream: Any) -> int:
    """The CUstream behind a stream that the caller named."""
    if hasattr(stream, "__cuda_stream__"):
        _version, handle = stream.__cuda_stream__()
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise refusal(
            f"stream is a {type(stream).__qualname__}, not a CUDA stream or the address of one "
            '(pass an operand of that name by position, or as op({"stream": ...}))'
        )
    return handle
