"""Results as Markdown tables and as JSON."""

import dataclasses
import json
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from results import COMPILED, EAGER, FITTED, HELD_OUT, KILN, Result

RACE_COLUMNS = ("Workload", "Kernel", "kiln, µs", "Rate", "Eager, µs", "Compiled, µs", "Ratio")
JIT_COLUMNS = ("Measure", "kiln", "Against", "kiln / best", "At most")
RANKED_COLUMNS = (*RACE_COLUMNS[:4], "Best peer", "Peer, µs", "Ratio")

CORPUS = "corpus_sweep"
# Their worst rows come first.
RANKED = CORPUS, "cliffs_sweep", "tuning_sweep", "quantized", "quantized_sweep"
BRIEF_MICROSECONDS = 5  # a shorter call is mostly its launch, and cannot be the worst case
FLOOR = 0.93  # no other call of the corpus should be under this ratio


def _number(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (columns, ["---"] * len(columns), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _rate(result: Result, microseconds: float) -> str:
    if result.flops:
        return f"{result.flops / microseconds / 1e6:.0f} TFLOP/s"
    return f"{result.bytes_moved / microseconds / 1e6:.2f} TB/s"


def _summary(results: Sequence[Result]) -> str:
    ratios = [ratio for result in results if (ratio := result.ratio())] or [math.nan]
    mean = math.exp(statistics.fmean(map(math.log, ratios)))
    return f"Ratios: geometric mean {mean:.3f}, lowest {min(ratios):.3f}."


def _side_summary(side: str, results: Sequence[Result]) -> str:
    timed = [(ratio, result) for result in results if (ratio := result.ratio())]
    text = f"{side.capitalize()} models: {len(timed)} of {len(results)} calls timed"
    if timed:
        text += f", geometric mean {statistics.geometric_mean(ratio for ratio, _ in timed):.3f}"
    # The slower of the two decides, so that a peer's 3 µs does not excuse kiln's 30.
    long = [r for r, each in timed if each.figures[KILN] * max(r, 1) >= BRIEF_MICROSECONDS]
    if long:
        text += (
            f". Of the {len(long)} that take {BRIEF_MICROSECONDS} µs or more, the worst is "
            f"{min(long):.3f}, with {sum(ratio < FLOOR for ratio in long)} under {FLOOR}"
        )
    return f"{text}."


def _corpus_summaries(results: Sequence[Result]) -> Iterator[str]:
    for side in FITTED, HELD_OUT:
        yield _side_summary(side, [each for each in results if each.name.startswith(side)])


def _peer_cells(result: Result) -> list[str]:
    if result.group in RANKED:
        best = result.best_peer() or ""
        return [best, _number(result.figures.get(best), 1)]
    return [_number(result.figures.get(name), 1) for name in (EAGER, COMPILED)]


def _race_lines(result: Result) -> Iterator[list[str]]:
    names = {KILN, *result.figures, *result.problems}
    for name in sorted(each for each in names if each.startswith(KILN)):
        time = result.figures.get(name)
        yield [
            result.name if name == KILN else f"with `{name.removeprefix(KILN).strip()}`",
            next((tile["kernel"] for tile in result.tiles.get(name, [])), ""),
            _number(time, 1),
            _rate(result, time) if time else "",
            *_peer_cells(result),
            _number(result.ratio(name), 3),
            _number(result.bar, 2),
            result.verdict(name),
        ]


def _jit_line(result: Result) -> list[str]:
    figures = {name: f"{figure:.3g} {result.unit}" for name, figure in result.figures.items()}
    ratio = result.ratio()
    return [
        result.name,
        figures.pop(KILN, ""),
        ", ".join(f"{name} {figure}" for name, figure in figures.items()),
        _number(ratio and 1 / ratio, 3),
        _number(result.bar and 1 / result.bar, 2),
        result.verdict(),
    ]


def markdown(setting: Mapping[str, str], results: Sequence[Result], jit_group: str) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in setting.items())]
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        if group in RANKED:
            members.sort(key=lambda result: result.ratio() or 0)  # a failure is worst of all
        if group == jit_group:
            table = _table((*JIT_COLUMNS, "Result"), map(_jit_line, members))
        else:
            lines = (line for result in members for line in _race_lines(result))
            columns = RANKED_COLUMNS if group in RANKED else RACE_COLUMNS
            table = _table((*columns, "Bar", "Result"), lines)
        parts += [f"### {group}", table]
        parts += [f"{each.remark[0].upper()}{each.remark[1:]}." for each in members if each.remark]
        if group == CORPUS:
            parts += _corpus_summaries(members)
        elif group.endswith("_sweep"):
            parts.append(_summary(members))
    problems = [
        f"- {result.name}, {contender}: {' '.join(problem.split())[:300]}"
        for result in results
        for contender, problem in result.problems.items()
    ]
    return "\n\n".join([*parts, "### Problems", "\n".join(problems)] if problems else parts)


def write_json(path: Path, setting: Mapping[str, str], results: Sequence[Result]) -> None:
    rows = [
        {**dataclasses.asdict(result), "ratio": result.ratio(), "verdict": result.verdict()}
        for result in results
    ]
    path.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1) + "\n")
