"""Measures the planners' fitted numbers on the first GPU, and checks them on other shapes.

    refit.py fit [TABLE]     writes src/plan/fitted_ARCH.c, or TABLE
        --only model         refits the models of time alone, with probes.py
        --only limits        refits the limits alone, with limits.py
    refit.py check OLD NEW   times two builds of libkiln.so on seeded shapes that no probe has

Keep a new table only if the check shows that the planner chooses better with it.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(1, str(ROOT / "tools" / "python"))

import calls  # noqa: E402
import gpu_timer  # noqa: E402
import kiln  # noqa: E402
import limits  # noqa: E402
import pools  # noqa: E402
import probes  # noqa: E402
from fitted_table import Table  # noqa: E402


def fit(options: argparse.Namespace) -> None:
    os.environ["KILN_LIBRARY"] = str(options.build.resolve() / "tools/refit/libkiln_refit.so")
    name, arch, sm_count, l2_bytes = gpu_timer.describe_gpu()
    own = ROOT / "src" / "plan" / f"fitted_{arch}.c"
    table = Table.parse(
        (own if own.exists() else own.with_name("fitted_sm_90.c")).read_text("utf-8")
    )
    kernel = "wgmma" if arch == "sm_90" else "cores" if arch == "sm_75" else "mma"
    if options.only != "model":
        plan = functools.partial(gpu_timer.launches, context=kiln.Context(arch))
        table.numbers |= limits.refit(table, plan, gpu_timer.time_calls)
    if options.only != "limits":
        table = probes.refit(table, probes.Gpu(sm_count, l2_bytes, kernel), gpu_timer.time_calls)
    table.arch, table.gpu = arch, name
    (options.table or own).write_text(table.source(), "utf-8")
    print(f"wrote {options.table or own}")


def time_with(library: Path, chosen: list[calls.Call]) -> list[float]:
    """In a process of its own, since one loads a single library."""
    os.environ["KILN_LIBRARY"] = str(library.resolve())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(gpu_timer.time_calls, chosen).result()


def check(options: argparse.Namespace) -> None:
    chosen = pools.held_out(options.seed, options.count)
    old, new = (time_with(library, chosen) for library in (options.old, options.new))
    ratios = [a / b for a, b in zip(old, new, strict=True)]
    for ratio, time, call in sorted(zip(ratios, new, chosen, strict=True)):
        shapes = " ".join(f"{each.name}={list(each.shape)}" for each in call.operands[:2])
        print(f"{ratio:6.3f} {time:9.1f} µs  {call.op} {shapes}")
    mean = statistics.geometric_mean(ratios)
    print(f"old time over new: geometric mean {mean:.3f}, lowest {min(ratios):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    fitting, checking = commands.add_parser("fit"), commands.add_parser("check")
    fitting.add_argument("table", nargs="?", type=Path)
    fitting.add_argument("--only", choices=("model", "limits"))
    fitting.add_argument("--build", type=Path, default=ROOT / "build", help="Meson's folder")
    fitting.set_defaults(run=fit)
    checking.add_argument("old", type=Path)
    checking.add_argument("new", type=Path)
    checking.add_argument("--seed", type=int, default=1)
    checking.add_argument("--count", type=int, default=160)
    checking.set_defaults(run=check)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
