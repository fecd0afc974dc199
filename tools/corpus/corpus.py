"""The corpus's file, and seeded samples of it. This module needs no PyTorch."""

import json
import math
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CALLS = Path(__file__).with_name("calls.jsonl")
# No planner rule, fitted number or tuned entry may draw on a call that only these models make.
HELD_OUT = frozenset(
    {"efficientnet-b0", "minilm", "qwen3-4b", "sd-decoder", "sd3-medium", "whisper-large"}
)
# The environment variables that carry the choice of a sample to the benchmark's processes.
SEED_VARIABLE, COUNT_VARIABLE = "KILN_CORPUS_SEED", "KILN_CORPUS_COUNT"
DEFAULT_SEED, DEFAULT_COUNT = 0, 60

BIASED = {"inputs": [{"name": "bias"}], "score": "s + bias"}  # fields of an attention


def chosen_seed() -> int:
    return int(os.environ.get(SEED_VARIABLE, DEFAULT_SEED))


def chosen_count() -> int:
    return int(os.environ.get(COUNT_VARIABLE, DEFAULT_COUNT))


def contiguous(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True)
class Call:
    op: str  # a built-in
    dtype: str
    # As in a spec, less the dtype. Its shapes are those of the inputs, in the op's order.
    workload: Mapping[str, Any]
    fields: Mapping[str, Any] = field(default_factory=dict)  # overrides of the spec
    models: tuple[str, ...] = ()

    @property
    def held_out(self) -> bool:
        return bool(self.models) and HELD_OUT.issuperset(self.models)

    @property
    def shapes(self) -> Mapping[str, Sequence[int]]:
        return dict(self.workload["shapes"])

    def strides(self, operand: str) -> Sequence[int]:
        return self.workload.get("strides", {}).get(operand) or contiguous(self.shapes[operand])

    def offset(self, operand: str) -> int:
        return int(self.workload.get("offsets", {}).get(operand, 0))

    def dtype_of(self, operand: str) -> str:
        return str(self.workload.get("dtypes", {}).get(operand, self.dtype))

    def title(self) -> str:
        """Such as "linear bf16 x[8,768] weight[768,768]:[1,768], relu(acc)", with any strides
        after a colon and any offset after a plus."""
        operands = (
            name
            + compact(shape)
            + (f":{compact(self.strides(name))}" * (name in self.workload.get("strides", {})))
            + (f"+{self.offset(name)}" * bool(self.offset(name)))
            for name, shape in self.shapes.items()
        )
        settings = {**self.fields, **self.workload.get("scalars", {})}
        notes = (
            value if key in ("epilogue", "score") else f"{key} {value}"
            for key, value in settings.items()
            if key not in ("inputs", "outputs")
        )
        return ", ".join([" ".join([self.op, self.dtype, *operands]), *notes])


def dumps(calls: Iterable[Call]) -> str:
    """A line for each distinct op and workload, with all the models and dtypes that it has."""
    merged: dict[str, tuple[set[str], set[str]]] = {}
    for call in calls:
        key = compact({"op": call.op, "fields": call.fields, "workload": call.workload})
        models, dtypes = merged.setdefault(key, (set(), set()))
        models.update(call.models)
        dtypes.add(call.dtype)
    lines = (
        {"models": sorted(models), "dtypes": sorted(dtypes), **json.loads(key)}
        for key, (models, dtypes) in sorted(merged.items())
    )
    return "".join(compact({k: v for k, v in line.items() if v}) + "\n" for line in lines)


def loads(text: str) -> list[Call]:
    return [
        Call(line["op"], dtype, line["workload"], line.get("fields", {}), tuple(line["models"]))
        for line in map(json.loads, text.splitlines())
        for dtype in line["dtypes"]
    ]


def load() -> list[Call]:
    return loads(CALLS.read_text("utf-8"))


def sample(calls: Sequence[Call], seed: int, count: int) -> list[Call]:
    """Every third call is held out, until one side has no more. Within a side all calls are equally
    likely, and a larger count only adds to a smaller one's sample."""
    draw, places = random.Random(seed), []
    for held_out in False, True:
        side = [call for call in calls if call.held_out == held_out]
        draw.shuffle(side)
        for index, call in enumerate(side):
            places.append((3 * index + 2 if held_out else index + index // 2, call))
    return [call for _, call in sorted(places, key=lambda pair: pair[0])[:count]]
