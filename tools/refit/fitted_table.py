"""Reads and writes an architecture's table of fitted numbers, src/plan/fitted_sm_NN.c."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class TileCost(NamedTuple):
    m: int
    n: int
    k_bytes: int
    k_block_cycles: int
    tile_cycles: int


@dataclass
class Table:
    arch: str  # "sm_90"
    gpu: str
    tiles: dict[str, list[TileCost]]  # by kernel
    numbers: dict[str, list[float]]  # most have one value

    @classmethod
    def parse(cls, source: str) -> "Table":
        head = re.search(r"Measured on an? (.+?)\. fitted\.h.*fitted_(sm_\d+) =", source, re.DOTALL)
        if not head:
            raise ValueError("this is no table of fitted numbers")
        tiles = {
            kernel: [TileCost(*map(int, row.split(","))) for row in re.findall(r"{(.+?)}", rows)]
            for kernel, rows in re.findall(r"\.(\w+)_tiles = {\n(.*?)^    },", source, re.S | re.M)
        }
        numbers = {
            name: [float(value) for value in values.split(",")]
            for name, values in re.findall(r"^    \.([\w.]+) = {?([-\d., ]+?)}?,$", source, re.M)
        }
        return cls(head[2], head[1], tiles, numbers)

    def source(self) -> str:
        lines = [
            f"/* Measured on an {self.gpu}. fitted.h says what each number means. */",
            '#include "plan/fitted.h"\n',
            "/* clang-format off */",
            f"fitted_numbers fitted_{self.arch} = {{",
        ]
        for kernel, rows in self.tiles.items():
            lines.append(f"    .{kernel}_tiles = {{")
            lines += [f"        {{{', '.join(map(str, row))}}}," for row in rows]
            lines.append("    },")
        for name, values in self.numbers.items():
            digits = ", ".join(
                f"{float(f'{value:.3g}') if value % 1 else value:.10g}" for value in values
            )
            lines.append(f"    .{name} = {digits if len(values) == 1 else f'{{{digits}}}'},")
        return "\n".join([*lines, "};", "/* clang-format on */\n"])
