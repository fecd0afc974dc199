"""tools/refit: its table, and its probes on a made-up GPU whose costs are known."""

import json
import math
import re
from pathlib import Path

import pytest

import calls
import gpu_timer
import kiln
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


def test_every_number_of_the_header_is_measured():
    header = re.sub(r"/\*.*?\*/", "", (PLAN / "fitted.h").read_text("utf-8"), flags=re.DOTALL)
    declared = re.findall(r"double ([^;]+);", header)
    names = {re.sub(r"\[.*", "", name.strip()) for line in declared for name in line.split(",")}
    start = Table.parse(SOURCE)
    assert set(start.numbers) == names
    start.numbers = {}
    assert set(refitted(start).numbers) == names


def test_the_probes_find_the_costs_of_a_made_up_gpu():
    table = refitted(Table.parse(SOURCE))
    for row in table.tiles["wgmma"] + table.tiles["mma"]:
        assert row.k_block_cycles == pytest.approx(row.m * row.n * row.k_bytes / 4096, abs=1)
        assert row.tile_cycles == 900
    assert table.numbers["finish_cycles"] == pytest.approx([3000])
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
    assert not any(call.operands in shapes for call in calls.held_out(1, 80))
