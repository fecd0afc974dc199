"""Keeps PyTorch's autograd from being misled by a launch, which it cannot see.

The package never imports torch, so these functions pass the module around.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from kiln import _abi
from kiln._library import Error, Status, refusal

operators: Any = None  # the module kiln._operators, once PyTorch has been imported

# The stable C interface has no is_neg, and the method of that name gives up the GIL and takes it
# again. So the last is at::native::is_neg.
_EXPORTED = (
    "aoti_torch_get_storage_offset",
    "aoti_torch_get_storage_size",
    "aoti_torch_grad_mode_is_enabled",
    "_ZN2at6native6is_negERKNS_6TensorE",
)


def _shim(torch: Any) -> tuple[int | None, ...] | None:
    """Where a tensor object holds its at::Tensor, and then the addresses of exported functions.

    An at::Tensor is one pointer, which `_cdata` gives too.
    """
    probe = torch._C._dynamo.guards._empty_strided_cpu((1,), (1,), torch.uint8)
    words = range(object.__basicsize__, torch._C.TensorBase.__basicsize__, 8)
    places = [
        at for at in words if ctypes.c_void_p.from_address(id(probe) + at).value == probe._cdata
    ]
    loaded = ctypes.CDLL(torch._C.__file__)
    functions = [getattr(loaded, name, None) for name in _EXPORTED]
    addresses = [ctypes.cast(each, ctypes.c_void_p).value for each in functions if each]
    return (*places, *addresses) if len(places) == 1 and all(functions) else None


def native_hooks(torch: Any) -> dict[str, object] | None:
    """What native/pytorch.c calls. Each is compiled, so no Python runs during a plain call."""
    if not (shim := _shim(torch)):
        return None
    core = torch._C
    allocators = core._dynamo.guards  # those of torch.compile's own code, which skip dispatch
    dtypes = [getattr(torch, _abi.DTYPE_NAMES[number]) for number in sorted(_abi.DTYPE_NAMES)]
    return {
        "is_jit_tracing": core._is_tracing,
        "count_dispatch_modes": core._len_torch_dispatch_stack,
        "has_function_mode": core._is_torch_function_mode_enabled,
        "is_pre_dispatch": functools.partial(
            core._dispatch_tls_is_dispatch_key_included, core.DispatchKey.PreDispatch
        ),
        "forward_ad": torch.autograd.forward_ad,
        "increment_version": core._increment_version,
        "empty_on_cpu": allocators._empty_strided_cpu,
        "empty_on_gpu": allocators._empty_strided_cuda,
        "current_gpu": getattr(core, "_cuda_getDevice", None),
        "dtypes": (None, *dtypes),
        "current_level": sys.intern("_current_level"),
        "requires_grad": sys.intern("requires_grad"),
        "shim": shim,
    }


def active_tracer(torch: Any) -> str | None:
    """What is recording or transforming this thread's operators, if anything is.

    A dispatch mode that only watches, such as FlopCounterMode, does not count. PyTorch suspends
    each tracer inside a custom operator, so kiln still runs there.
    """
    core = torch._C
    if core._is_tracing():
        return "the TorchScript tracer"
    if core._are_functorch_transforms_active():
        return "a torch.func transform"
    if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch):
        return "make_fx or torch.export"
    for index in range(core._len_torch_dispatch_stack()):
        mode = core._get_dispatch_stack_at(index)
        if hasattr(mode, "_mode_key"):  # only the proxy, fake and functional modes have one
            return f"a tracer's {type(mode).__name__}"
    return None


def _elements_spanned(tensor: Any) -> int:
    """From the first element to the last, inclusive. PyTorch has no negative strides."""
    count: int = tensor.numel()
    if count == 0 or tensor.is_contiguous():
        return count
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + int(sum((extent - 1) * stride for extent, stride in axes))


def require_storage(torch: Any, name: str, tensor: Any) -> None:
    """Refuses a strided tensor unless real memory lies behind each of its elements.

    data_ptr() cannot tell: it adds a view's offset even to a null address.
    """
    try:
        storage = tensor.untyped_storage()
        is_fake = type(tensor) is not torch.Tensor and storage.device.type == "meta"
        held = storage.nbytes()
        is_real = not is_fake and (storage.data_ptr() != 0 or held == 0)
    except RuntimeError:  # a wrapper subclass, or a tensor of a torch.func transform
        is_real = False
    if not is_real:
        raise refusal(
            f"{name} is a {type(tensor).__qualname__} with no storage of its own: pass a tensor "
            "that holds its values, such as a DTensor's to_local()"
        )
    span = _elements_spanned(tensor)
    if span and held < (needed := (tensor.storage_offset() + span) * tensor.element_size()):
        raise refusal(
            f"{name} needs {needed} bytes of storage and has {held}: it was freed or shrunk"
        )


def no_backward(op_name: str) -> Error:
    return Error(
        Status.UNSUPPORTED,
        f"{op_name} has no backward pass: call it under torch.no_grad() or on detached tensors, "
        "or give it one with with_backward() and let it allocate its outputs",
    )


@functools.cache
def _no_backward_function(torch: Any) -> Any:
    class KilnOp(torch.autograd.Function):  # type: ignore[misc]
        """Makes `written` depend on `sources` through a node that raises."""

        @staticmethod
        def forward(node: Any, written: Any, op_name: str, *sources: Any) -> Any:
            node.op_name = op_name
            node.layouts = [(each.shape, each.dtype) for each in (written, *sources)]
            node.mark_dirty(written)
            return written

        @staticmethod
        def backward(node: Any, gradient: Any) -> tuple[Any, ...]:
            if operators is None:
                raise no_backward(node.op_name)
            first, *rest = (
                operators.missing_gradient(node.op_name, gradient, *each) for each in node.layouts
            )
            return first, None, *rest

    return KilnOp


def _overwritten_leaf_hook(_gradient: object) -> NoReturn:
    raise no_backward("the kiln op that overwrote this leaf tensor")


def _graph_tensor(tensor: Any) -> Any:
    """The tensor, or its base where autograd can no longer work out the view's history.

    That befalls the views of split() and unbind() once their base has been written.
    """
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return tensor._base
    return tensor


def refuse_tangents(torch: Any, op_name: str, tensors: Mapping[str, Any]) -> None:
    forward_ad = torch.autograd.forward_ad
    for name, tensor in tensors.items() if forward_ad._current_level >= 0 else ():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            message = f"{name} has a tangent, and {op_name} has no forward-mode derivative"
            raise Error(Status.UNSUPPORTED, message)


class Launch:
    """The PyTorch tensors of one launch. Making it checks them; its methods follow the launch."""

    def __init__(
        self, torch: Any, op_name: str, tensors: Mapping[str, Any], written: Collection[str]
    ) -> None:
        self.torch, self.op_name, self.given, self.written = torch, op_name, tensors, written
        refuse_tangents(torch, op_name, tensors)
        # A given output counts too: its history stops describing its values.
        self.sources = []
        if torch.is_grad_enabled():
            self.sources = [_graph_tensor(each) for each in tensors.values() if each.requires_grad]
        if self.sources:
            self._refuse_inference_outputs()

    def _refuse_inference_outputs(self) -> None:
        """An inference tensor can hold no history, so it would drop the gradient in silence."""
        for name in self.written:
            tensor = self.given.get(name)
            if tensor is not None and tensor.is_inference() and tensor.is_floating_point():
                raise refusal(
                    f"{name} was made in inference mode, and other operands need gradients: call "
                    f"{self.op_name} under torch.no_grad() or torch.inference_mode()"
                )

    def unrecorded(self) -> Any:
        """A context in which the extension takes tensors that need gradients."""
        return self.torch.no_grad() if self.sources else contextlib.nullcontext()

    def count_writes(self) -> None:
        for name, tensor in self.given.items():
            if name in self.written and not tensor.is_inference():
                self.torch.autograd.graph.increment_version(tensor)

    def forbid_backward(self, operands: Mapping[str, Any]) -> None:
        """`operands` includes the allocated outputs."""
        for name in self.written if self.sources else ():
            tensor: Any = operands.get(name)
            if isinstance(tensor, self.torch.Tensor) and tensor.is_floating_point():
                self._forbid_backward(tensor)

    def _forbid_backward(self, written: Any) -> None:
        # History belongs to a view's base, and the view's own is then derived from that.
        base = written if written._base is None else written._base
        leaves = (each for each in (_graph_tensor(written), base) if each.is_leaf)
        leaf = next((each for each in leaves if each.requires_grad), None)
        if leaf is None:
            _no_backward_function(self.torch).apply(base, self.op_name, *self.sources)
            return
        # A leaf can have no node. An optimiser's step, which reads no other tensor that needs
        # gradients, loses none. Otherwise a hook raises in the node's place.
        loses_gradient = any(each is not leaf and each._base is not leaf for each in self.sources)
        if loses_gradient and _overwritten_leaf_hook not in (leaf._backward_hooks or {}).values():
            leaf.register_hook(_overwritten_leaf_hook)


def begin_launch(
    op_name: str, operands: Mapping[str, Any], written: Collection[str]
) -> Launch | None:
    """None when no operand is a PyTorch tensor."""
    torch = sys.modules.get("torch")
    kind = getattr(torch, "Tensor", ())
    tensors = {name: value for name, value in operands.items() if isinstance(value, kind)}
    return Launch(torch, op_name, tensors, written) if tensors else None
