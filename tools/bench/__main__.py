"""Races kiln against PyTorch, Triton and CuPy on the first GPU, and prints Markdown tables.

Exit status: 0 every result was right, whether or not it met its bar; 1 a result was wrong;
2 wrong usage; 3 something could not be measured.
"""

import argparse
import contextlib
import json
import os
import queue
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# All before the imports that they affect, and all inherited by the workers. A row has a kernel or
# two, so PyTorch's own pool of compiler processes would only compete with the workers.
sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "python"))
sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "corpus"))
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import chart
import corpus
import groups
import jit
import llama
import llama_engine
import race
import report
import resnet
from results import KILN, Result
from worker import Worker, WorkerError

STARTED = time.monotonic()
# The groups that are no races, and run outside the races' process.
MEASURES = {
    llama.GROUP: [llama.NAME],
    llama_engine.GROUP: [*llama_engine.ROWS],
    resnet.GROUP: [*resnet.ROWS],
    jit.GROUP: [*jit.MEASURES],
}


def say(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(text)
    return value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python3 tools/bench", description=__doc__)
    add, default = parser.add_argument, ", ".join((*groups.DEFAULT, *MEASURES))
    add("filters", nargs="*", metavar="FILTER", help='only rows whose "group: name" contains one')
    add(
        "--group",
        action="append",
        choices=[*groups.names(), *MEASURES],
        help=f"rows to choose from; repeatable (default: {default})",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results here, after every row")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios here, as SVG")
    add(
        "--set",
        action="append",
        default=[],
        type=json_object,
        metavar="JSON",
        help="race kiln with these overrides of the spec too; repeatable",
    )
    add(
        "--seed",
        type=int,
        default=corpus.DEFAULT_SEED,
        metavar="N",
        help="of the calls in the corpus, cliffs, tuning and selection sweeps (%(default)s)",
    )
    add(
        "--count",
        type=int,
        default=corpus.DEFAULT_COUNT,
        metavar="N",
        help="calls in corpus_sweep and tuning_sweep, before any filter (%(default)s)",
    )
    add("--no-compile", action="store_true", help="leave out torch.compile")
    add(
        "--workers",
        type=int,
        default=max(1, min(12, len(os.sched_getaffinity(0)) - 1)),
        metavar="N",
        help="processes that fill the compilers' caches first; 0 if they are full (%(default)s)",
    )
    add("--list", action="store_true", help="print the chosen rows and stop")
    return parser


def choose(options: argparse.Namespace) -> list[tuple[str, str]]:
    return [
        (group, name)
        for group in dict.fromkeys(options.group or (*groups.DEFAULT, *MEASURES))
        for name in MEASURES.get(group) or groups.rows(group)
        if any(text in f"{group}: {name}" for text in options.filters or [""])
    ]


def precompile(waiting: "queue.SimpleQueue[tuple[str, str]]", with_compiler: bool) -> None:
    with Worker() as worker, contextlib.suppress(queue.Empty):
        while True:
            # The race compiles the row again, and reports it if it fails there too.
            with contextlib.suppress(WorkerError):
                worker.call(race.precompile, *waiting.get_nowait(), with_compiler)


def start(
    timer: Worker, races: Sequence[tuple[str, str]], workers: int, with_compiler: bool
) -> dict[str, str]:
    """Starts the timing process while others compile. The GPU is idle when this returns."""
    waiting: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
    for row in races:
        waiting.put(row)
    with ThreadPoolExecutor(max(workers, 1)) as threads:
        for _ in range(min(workers, len(races))):
            threads.submit(precompile, waiting, with_compiler)
        return timer.call(race.start_up, with_compiler and bool(races))


def attempt(
    worker: Worker, group: str, name: str, function: Callable[..., Result], *arguments: object
) -> Result:
    try:
        result = worker.call(function, *arguments)
    except WorkerError as problem:
        result = Result(group, name)
        result.note(KILN, problem)
    figures = ", ".join(f"{who} {figure:.4g}" for who, figure in result.figures.items())
    say(f"{name}: {figures} {result.verdict()}")
    return result


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.count < 1:
        parser.error(f"--count is {options.count}, and must be at least 1")
    os.environ[corpus.SEED_VARIABLE] = str(options.seed)
    os.environ[corpus.COUNT_VARIABLE] = str(options.count)
    chosen = choose(options)
    if not chosen:
        parser.error("no row matches; --list shows them, and --group chooses among others")
    if options.list:
        print("\n".join(f"{group}: {name}" for group, name in chosen))
        return 0
    races = [row for row in chosen if row[0] not in MEASURES]
    results: list[Result] = []

    def record(result: Result) -> None:
        results.append(result)
        if options.json:
            report.write_json(options.json, setting, results)

    with Worker() as timer:
        say(f"starting on {len(chosen)} rows")
        try:
            setting = start(timer, races, options.workers, not options.no_compile)
        except WorkerError as problem:
            say(f"cannot start: {problem}")
            return 3
        if options.no_compile:
            setting["Peer"] = "eager only"
        for row in races:
            record(attempt(timer, *row, race.race, *row, options.set, not options.no_compile))
    if (row := (llama.GROUP, llama.NAME)) in chosen:
        with Worker() as fresh:
            record(attempt(fresh, *row, llama.measure, not options.no_compile))
    for name in (name for group, name in chosen if group == llama_engine.GROUP):
        with Worker() as fresh:
            record(attempt(fresh, llama_engine.GROUP, name, llama_engine.measure, name))
    for name in (name for group, name in chosen if group == resnet.GROUP):
        with Worker() as fresh:
            record(attempt(fresh, resnet.GROUP, name, resnet.measure, name, not options.no_compile))
    with Worker() as fresh:
        for group, name in chosen:
            if group == jit.GROUP:
                if name == jit.NEW_KERNEL:
                    fresh.stop()  # the driver reads where its cache is only once
                record(attempt(fresh, group, name, jit.measure, name))
                if name == jit.NEW_KERNEL:
                    fresh.stop()  # CuPy still has that measure's cache folder, which is gone

    if options.chart:
        drawn = [each for each in results if each.group in (*groups.DEFAULT, llama.GROUP)]
        options.chart.write_text(chart.svg(drawn), "utf-8")
    print(report.markdown(setting, results, jit.GROUP))
    if any(result.wrong for result in results):
        return 1
    return 3 if any(result.problems for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
