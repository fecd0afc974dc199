"""A kind of call whose launch is timed on the host."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

NEW_SHAPES = 1500  # three times the choices that a context remembers


@dataclass(frozen=True)
class Launch:
    name: str
    op: str
    shapes: Callable[[int], Mapping[str, Sequence[int]]]  # by operand, for a size from 1 on
    warm_size: int
    fields: Mapping[str, object] = field(default_factory=dict)
    dtype: str = "bf16"
    channels_last: bool = False

    def workload(self, size: int) -> dict[str, object]:
        shapes = self.shapes(size)
        images = shapes.items() if self.channels_last else ()
        strides = {name: [h * w * c, 1, w * c, c] for name, (_, c, h, w) in images}
        return {"dtype": self.dtype, "shapes": shapes, "strides": strides}

    def workloads(self, sizes: Iterable[int]) -> str:
        """As jit-timer reads them: the warm call, and then those of `sizes`."""
        return "".join(f"{json.dumps(self.workload(size))}\n" for size in (self.warm_size, *sizes))
