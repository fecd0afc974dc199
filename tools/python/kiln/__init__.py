"""kiln for Python: runs JSON op specs on PyTorch, CuPy and NumPy arrays without copying them.

swiglu = kiln.load("swiglu")
out = swiglu(x, gate)
"""

from kiln._context import Context, Counters, default_context
from kiln._library import Error, Status, builtins, version
from kiln._op import Op, Step, load

__all__ = [
    "Context",
    "Counters",
    "Error",
    "Op",
    "Status",
    "Step",
    "builtins",
    "default_context",
    "load",
    "version",
]
