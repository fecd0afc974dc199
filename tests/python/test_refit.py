"""tools/refit: its table, and its probes and limits on a made-up GPU whose costs are known."""

import functools
import itertools
import json
import math
import re
from pathlib import Path

import pytest

import gpu_timer
import kiln
import limits
import pools
import probes
from fitted_table import Table

PLAN = Path(__file__).resolve().parents[2] / "src" / "plan"
SOURCE = (PLAN / "fitted_sm_90.c").read_text("utf-8")
H100 = probes.Gpu(sm_count=132, l2_bytes=50 << 20, kernel="wgmma")
CYCLES_A_MICROSECOND = 1700


def made_up_time(call):
    """A k-block of any tile costs as its area and depth do, a tile 900 cycles and a launch 5,000.
    Splitting k costs 3,000 cycles, and one more for each 500 bytes of partials."""
    tile = json.loads(call.fields)["tile"]
    (m, k), n = call.operands[0].shape[-2:], call.operands[-1].shape[-1]
    if "m" not in tile:
        return (call.bytes() / 1500 + 10 * m) / CYCLES_A_MICROSECOND
    splits = tile["split_k"]
    waves = math.ceil(math.ceil(m / tile["m"]) * math.ceil(n / tile["n"]) * splits / H100.sm_count)
    cycles = 5000 + waves * (k / splits * tile["m"] * tile["n"] / 2048 + 900)
    return (cycles + (splits > 1) * (3000 + 4 * splits * m * n / 500)) / CYCLES_A_MICROSECOND


def refitted(start, gpu=H100):
    return probes.refit(start, gpu, lambda asked: [made_up_time(call) for call in asked])


def test_the_table_is_written_as_it_was_read():
    assert Table.parse(SOURCE).source() == SOURCE


def declared_numbers(struct="fitted_numbers"):
    header = re.sub(r"/\*.*?\*/", "", (PLAN / "fitted.h").read_text("utf-8"), flags=re.DOTALL)
    body = re.search(rf"struct {struct} {{(.*?)}}", header, re.DOTALL)[1]
    for kind, names in re.findall(r"(double|\w+_limits) ([^;]+);", body):
        if kind == "double":
            yield from re.findall(r"[a-z]\w*", names)
        else:
            yield from (f"{names}.{each}" for each in declared_numbers(kind))


def test_the_table_has_the_numbers_of_the_header_in_their_places():
    numbers = Table.parse(SOURCE).numbers
    assert list(numbers) == list(declared_numbers())
    values = [value for own in numbers.values() for value in own]
    assert gpu_timer.table_values("sm_90")[: len(values)] == values


def test_every_number_of_the_models_has_a_probe():
    start = Table.parse(SOURCE)
    start.numbers = {}
    assert set(refitted(start).numbers) == {name for name in declared_numbers() if "." not in name}


@pytest.fixture
def plan():
    with kiln.Context("sm_90", cache_dir="") as context:
        yield functools.partial(gpu_timer.launches, context=context)


@pytest.mark.parametrize(
    "limit", limits.limits_of(Table.parse(SOURCE)), ids=lambda own: f"{own.name}-{own.element}"
)
def test_every_limit_decides_calls_of_its_pool(limit, plan):
    assert len(list(itertools.islice(limits.decided_calls(limit, plan, seed=1), 2))) == 2
    assert gpu_timer.table_values("sm_90")[limit.place] == limit.value


@pytest.mark.parametrize(("gain", "factor"), [(1.5, 2), (1.001, 1)])
def test_a_limit_moves_to_where_a_made_up_gpu_has_it_unless_the_gain_is_noise(plan, gain, factor):
    table, name = Table.parse(SOURCE), "elementwise.few_elements"
    (start,) = table.numbers[name]
    table.numbers = {
        each if each == name else each.replace(".", "_"): values
        for each, values in table.numbers.items()
    }

    def time(call):
        count = math.prod(call.operands[0].shape)
        return 1 if (count <= call.number[1]) == (count <= 2 * start) else gain

    assert limits.refit(table, plan, lambda asked: [*map(time, asked)]) == {name: [factor * start]}


def test_the_probes_find_the_costs_of_a_made_up_gpu():
    table = refitted(Table.parse(SOURCE))
    for row in table.tiles["wgmma"] + table.tiles["mma"]:
        assert row.k_block_cycles == pytest.approx(row.m * row.n * row.k_bytes / 4096, abs=1)
        assert row.tile_cycles == 900
    assert table.numbers["kernel_cycles"] == pytest.approx([3000])
    assert table.numbers["finish_cycles"] == pytest.approx([3000 + 4 * 16 * 8 * 64 / 500])
    assert table.numbers["partial_bytes_a_cycle"] == pytest.approx([500])
    assert table.numbers["exposed_issue_share"] == pytest.approx([0], abs=1e-6)
    assert table.numbers["crowded_sums_factor"] == pytest.approx([1])
    assert Table.parse(table.source()).tiles == table.tiles


def test_a_gpu_without_wgmma_keeps_hoppers_numbers():
    start = Table.parse(SOURCE)
    table = refitted(start, H100._replace(kernel="mma"))
    assert table.tiles["wgmma"] == start.tiles["wgmma"]
    assert table.numbers["line_cycles"] == start.numbers["line_cycles"]
    assert table.tiles["mma"] != start.tiles["mma"]


@pytest.mark.parametrize(
    ("second", "place"), [([2, 2, 0.5, 0.5], 30), ([0.9, 1.01, 0.9, 0.9], 10), ([2, 2, 2, 2], 80)]
)
def test_a_crossing_is_where_switching_loses_least(second, place):
    assert probes.crossing([10, 20, 30, 40], [1, 1, 1, 1], second) == place


def test_the_planner_takes_every_pinned_tile_and_no_probe_is_held_out():
    asked = []
    probes.refit(
        Table.parse(SOURCE), H100, lambda own: asked.extend(own) or [*map(made_up_time, own)]
    )
    with kiln.Context("sm_90", cache_dir="") as context:
        for call in asked:
            gpu_timer.plan(call, context)
    shapes = {call.operands for call in asked}
    assert not any(call.operands in shapes for call in pools.held_out(1, 160))
