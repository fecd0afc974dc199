"""Measures the numbers of the models of time. A probe pins tiles so that one effect decides.

A probe is a generator. It yields its calls, is sent their times in cycles, and returns the numbers
that follow from them. src/plan/fitted.h says what each number means.
"""

import json
import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from calls import (
    ELEMENT_BYTES,
    Call,
    Operand,
    Timer,
    attention,
    four_bit_linear,
    linear,
    matmul,
    time_each_once,
)
from fitted_table import Table, TileCost

Numbers = dict[str, list[float]]
Probe = Generator[list[Call], list[float], Numbers]

LINE_BYTES = 128
LINE = LINE_BYTES // 2  # in bf16

# The kernel and the dtype of each table of tiles that is not for 16 bits.
WIDE_TABLES = {
    "cores": ("cores", "f32"),
    "wide_few_rows": ("few_rows", "f32"),
    "exact_mma": ("mma", "f32"),
    "across_few_rows": ("few_rows", "f32"),
    "f64_mma": ("mma", "f64"),
}


class Gpu(NamedTuple):
    sm_count: int
    l2_bytes: int
    kernel: str  # its fastest: "wgmma", "mma" or "cores"

    def grid(self, waves: int) -> tuple[int, int]:
        """Tiles down and across that fill so many waves: nearly square, with an even count down."""
        tiles = waves * self.sm_count
        divisors = (down for down in range(2, tiles + 1, 2) if tiles % down == 0)
        down = min(divisors, key=lambda each: abs(each - math.sqrt(tiles)), default=1)
        return down, tiles // down


def fit(columns: Sequence[Sequence[float]], values: Sequence[float]) -> list[float]:
    """Least squares: a factor for each column, and then a constant."""
    matrix = np.column_stack([*columns, np.ones(len(values))])
    return [float(each) for each in np.linalg.lstsq(matrix, np.array(values), rcond=None)[0]]


def crossing(places: Sequence[float], first: Sequence[float], second: Sequence[float]) -> float:
    """The place from which on `second` should replace `first`, to lose least in all."""
    gains = [math.log(a / b) for a, b in zip(first, second, strict=True)]
    best = max(range(len(places) + 1), key=lambda start: sum(gains[start:]))
    return places[best] if best < len(places) else 2 * places[-1]


def pinned(gpu: Gpu, m: int, n: int, **more: int) -> dict[str, int | str]:
    return {"kernel": gpu.kernel, "m": m, "n": n, "k": LINE, "cluster": 1, "split_k": 1, **more}


def tile_cost(gpu: Gpu, kernel: str, row: TileCost, least: TileCost) -> Probe:
    """A long run gives the time of a k-block. It hides much of the rest of a tile's, so that comes
    from one short wave, less a launch of just one of the kernel's `least` tiles."""
    product = matmul if kernel == "across_few_rows" else linear
    kernel, dtype = WIDE_TABLES.get(kernel, (kernel, "bf16"))
    few = kernel == "few_rows"  # one row of tiles, whose time goes into reading the weight

    def grid(waves: int) -> tuple[int, int]:
        return (1, waves * gpu.sm_count) if few else gpu.grid(waves)

    def run(own: TileCost, down: int, across: int, blocks: int) -> Call:
        k = own.k_bytes // ELEMENT_BYTES[dtype]
        tile = pinned(gpu._replace(kernel=kernel), own.m, own.n, k=k)
        return product(down * own.m, across * own.n, blocks * k, tile, dtype, cold=few)

    points = [(w, b) for w in ((8, 16) if few else (2, 4)) for b in ((2, 8) if few else (12, 36))]
    short = 4  # k-blocks
    launch, wave, *times = yield [
        run(least, 1, 1, 1),
        run(row, *grid(1), short),
        *(run(row, *grid(waves), blocks) for waves, blocks in points),
    ]
    each_block, each_tile, _ = fit([[w * b for w, b in points], [w for w, _ in points]], times)
    exposed = 0 if few else wave - launch - short * each_block
    return {"k_block_cycles": [each_block], "tile_cycles": [max(each_tile, exposed, 0)]}


def lone_tile(gpu: Gpu, name: str, n: int, k: int) -> Probe:
    """Each SM has one small tile, whose weight comes from memory."""
    tile, blocks = pinned(gpu, 32, n, k=k), [24, 72]
    times = yield [linear(32, n * gpu.sm_count, k * b, tile, "f32", cold=1) for b in blocks]
    return {name: [fit([blocks], times)[0]]}


def lone_cores(gpu: Gpu) -> Probe:
    return lone_tile(gpu._replace(kernel="cores"), "lone_cores_cycles", n=128, k=16)


def lone_f64_mma(gpu: Gpu) -> Probe:
    return lone_tile(gpu._replace(kernel="mma"), "lone_f64_mma_cycles", n=32, k=32)


def _split_cost(gpu: Gpu, cluster: int) -> Generator[list[Call], list[float], list[float]]:
    """The same blocks run as two splits of one product, and unsplit as more rows. It gives the
    cycles for each byte of one block's sums, and a constant."""
    k, edges = 4 * LINE, [(64, 64), (128, 128), (128, 256)]
    down, across = gpu.grid(1)
    times = yield [
        linear(
            down // splits * m,
            across * n,
            splits * k,
            pinned(gpu, m, n, cluster=cluster, split_k=splits),
        )
        for m, n in edges
        for splits in (2, 1)
    ]
    extra = [times[i] - times[i + 1] for i in range(0, len(times), 2)]
    return fit([[4 * m * n for m, n in edges]], extra)


def split_k(gpu: Gpu) -> Probe:
    """A whole wave of blocks that multicast is too many to add up its own splits."""
    each_byte, constant = yield from _split_cost(gpu, 2 if gpu.kernel == "wgmma" else 1)
    return {"kernel_cycles": [constant], "partial_bytes_a_cycle": [gpu.sm_count / each_byte]}


def finish(gpu: Gpu) -> Probe:
    """One tile has too many splits for a cluster, as most products have that need the launch."""
    many, one = yield [
        linear(8, 64, splits * 4 * LINE, pinned(gpu, 64, 64, split_k=splits)) for splits in (16, 1)
    ]
    return {"finish_cycles": [many - one]}


def cluster_sums(gpu: Gpu) -> Probe:
    """Each of two blocks sends half of its sums."""
    each_byte, constant = yield from _split_cost(gpu, 1)
    return {"cluster_sum_cycles": [constant], "cluster_sum_bytes_a_cycle": [0.5 / each_byte]}


def cluster_splits(gpu: Gpu) -> Probe:
    """Few rows leave few sums to send, and each split has one k-block."""
    counts = [2, 4, 6, 8]
    times = yield [linear(8, 256, s * LINE, pinned(gpu, 64, 64, split_k=s)) for s in counts]
    return {"cluster_split_cycles": fit([counts], times)[:1]}


def light_weights(gpu: Gpu) -> Probe:
    """Half of the SMs read the weight, and then all of them."""
    n, depths = gpu.sm_count // 2 * 64, [256 * each for each in (1, 2, 3, 4, 6, 8, 12)]
    times = yield [
        linear(4, n, k, pinned(gpu, 64, 64, split_k=s), cold=1) for k in depths for s in (1, 2)
    ]
    return {"light_weight_bytes": [2 * n * crossing(depths, times[::2], times[1::2])]}


def overlap(gpu: Gpu) -> Probe:
    """The same tiles take just under half of the SMs, and then just over half."""
    under = gpu.sm_count // 4
    tile = pinned(gpu, 128, 128)
    times = yield [linear(256, across * 128, 16 * LINE, tile) for across in (under, under + 1)]
    return {"overlap_cycles": [max(times[1] - times[0], 0)]}


def cached_loads(gpu: Gpu) -> Probe:
    """Tiles that load more than they multiply fill the GPU, in pairs of splits and then alone."""
    (down, across), blocks = gpu.grid(1), [24, 72]
    times = yield [
        linear(down // splits * 128, across * 64, splits * count * LINE, tile)
        for splits in (2, 1)
        for tile in [pinned(gpu, 128, 64, split_k=splits)]
        for count in blocks
    ]
    loaded = gpu.sm_count * (128 + 64) * LINE_BYTES
    return {
        "cached_bytes_a_cycle": [loaded / fit([blocks], times[:2])[0]],
        "lone_cached_bytes_a_cycle": [loaded / fit([blocks], times[2:])[0]],
    }


def dense_loads(gpu: Gpu) -> Probe:
    """Small tiles fill the GPU in grids of several shapes, alone and in pairs of splits. Every
    combination of values is tried on the formula of dense_load_cycles in time_model.h."""
    cases = [
        (m, n, down, gpu.sm_count // (down * splits), splits)
        for m, n in ((64, 64), (128, 64), (128, 128))
        for down, splits in ((3, 2), (6, 1), (6, 2), (11, 1), (11, 2))
    ]
    blocks = [24, 72]
    times = yield [
        linear(down * m, across * n, splits * count * LINE, pinned(gpu, m, n, split_k=splits))
        for m, n, down, across, splits in cases
        for count in blocks
    ]
    shares = np.linspace(0, 0.7, 11)
    axes = np.geomspace(1000, 16000, 41), shares / 5, shares, shares, shares + 0.05
    rate, merged, in_clusters, alone, crowding = np.meshgrid(*axes, indexing="ij", sparse=True)
    error = np.zeros([len(axis) for axis in axes])
    for index, (m, n, down, across, splits) in enumerate(cases):
        apart = 1 - (alone if splits == 1 else in_clusters)
        share_a = (m / n) ** 3 * down * m > across * n
        readers = across * (apart if share_a else 1), down * (1 if share_a else apart)
        a, b = (np.maximum(r / (1 + (r - 1) * merged), 1) for r in readers)
        loading = (down * m * a + across * n * b) * splits * LINE_BYTES / rate
        multiplying = max(m * n / 32, 1.45 * (m + n))
        near = np.maximum(crowding * multiplying - abs(multiplying - loading), 0)
        expected = np.maximum(multiplying, loading) + near**2 / (4 * crowding * multiplying)
        error += np.log(expected / fit([blocks], times[2 * index : 2 * index + 2])[0]) ** 2
    places = np.unravel_index(error.argmin(), error.shape)
    best = [float(axis[place]) for axis, place in zip(axes, places, strict=True)]
    return {
        "dense_bytes_a_cycle": best[:1],
        "merged_request_share": best[1:2],
        "neighbour_savings": best[2:4],
        "load_crowding": best[4:],
    }


def few_stages(gpu: Gpu) -> Probe:
    """One wave of tiles reads its factors from memory, through four stages and through six."""
    down, across = gpu.grid(1)
    few, many = yield [
        linear(down * 128, across * 128, 64 * LINE, pinned(gpu, 128, 128, stages=stages), cold=1)
        for stages in (4, 6)
    ]
    return {"few_stages_cost": [max(few / many - 1, 0)]}


def reading(gpu: Gpu) -> Probe:
    """A wide weight is read by one row, which reaches the memory's own rate; by a tile of 64 rows;
    and by that tile from the L2 cache, which leaves only its multiplying."""
    n, deep, shallow = gpu.sm_count * 128, [2048, 8192], [256, 512]
    few: dict[str, int | str] = {"kernel": "few_rows", "split_k": 1}
    tile = pinned(gpu, 64, 128)
    times = yield [
        *(linear(1, n, k, few, cold=1) for k in deep),
        *(linear(64, n, k, tile, cold=1) for k in deep),
        *(linear(64, n, k, tile) for k in shallow),
    ]
    pure, tiled = fit([deep], times[:2])[0], fit([deep], times[2:4])[0]
    busy = fit([shallow], times[4:])[0]
    return {
        "read_bytes_a_cycle": [2 * n / pure],
        "exposed_read_share": [min(max((tiled - busy) / max(pure - busy, 1e-9), 0), 1)],
    }


def rereading(gpu: Gpu) -> Probe:
    """A wide weight is read by one row of tiles, and by two."""
    n, k = gpu.sm_count // 2 * 128, 8192
    once, twice = yield [linear(128, n, k, pinned(gpu, m, 8192 // m), cold=1) for m in (128, 64)]
    return {"reread_share": [max(twice / once - 1, 0)]}


def last_wave(gpu: Gpu) -> Probe:
    """What a wave of one row of tiles costs, against a full one."""
    down, across = gpu.grid(4)
    tile, k = pinned(gpu, 128, 256), 64 * LINE
    full, longer = yield [linear(rows * 128, across * 256, k, tile) for rows in (down, down + 1)]
    return {"tail_wave_factor": [max(full * 5 / 4 / longer, 1)]}


def idle_sms(gpu: Gpu) -> Probe:
    """One long wave has every SM, or half of them."""
    (down, across), tile = gpu.grid(1), pinned(gpu, 128, 256)
    full, half = yield [
        linear(rows * 128, across * 256, 128 * LINE, tile) for rows in (down, down // 2)
    ]
    return {"idle_sm_refund": [min(max(2 * (1 - half / full), 0), 1)]}


def idle_reading(gpu: Gpu) -> Probe:
    """A few rows by a large weight, in a tile for every SM or for three in four."""
    counts, k = (gpu.sm_count, gpu.sm_count * 3 // 4), 128 * LINE
    times = yield [linear(16, count * 128, k, pinned(gpu, 64, 128), cold=1) for count in counts]
    slower = times[1] / counts[1] / (times[0] / counts[0]) - 1
    return {"idle_read_cost": [max(slower / (1 - counts[1] / counts[0]), 0)]}


def deep_few_rows(gpu: Gpu) -> Probe:
    depths, n = [2048, 4096, 8192, 16384], 16 * (gpu.sm_count * 7 // 8)
    times = yield [
        linear(1, n, k, {"kernel": "few_rows", "k": each, "split_k": 1}, cold=1, constant_weight=1)
        for k in depths
        for each in (512, 1024)
    ]
    return {"deep_few_rows_k": [crossing(depths, times[::2], times[1::2])]}


def streamed_weights(gpu: Gpu) -> Probe:
    k, widths = 4096, [gpu.sm_count * each for each in (16, 24, 32, 48, 64, 96, 128)]
    times = yield [
        linear(4, n, k, {"kernel": kernel}, cold=1)
        for n in widths
        for kernel in ("few_rows", "wgmma")
    ]
    return {"streamed_weight_bytes": [2 * k * crossing(widths, times[::2], times[1::2])]}


def costly_epilogue(gpu: Gpu) -> Probe:
    (down, across), edges = gpu.grid(4), [(64, 128), (128, 256), (192, 128)]
    calls = []
    for m, n in edges:
        plain = linear(down * m, across * n, 12 * LINE, pinned(gpu, m, n))
        calls += [plain, plain.with_fields(epilogue="gelu(acc)")]
    times = yield calls
    added = [times[i + 1] - times[i] for i in range(0, len(times), 2)]
    return {"function_cycles": [x / (4 * m * n) for x, (m, n) in zip(added, edges, strict=True)]}


def epilogues_side_by_side(gpu: Gpu) -> Probe:
    """With a single k-block, pingpong's epilogues take all the time. Each of its two or three
    consumers has `turns` tiles, or twice as many."""
    turns, tiles = 4, [(2, 128), (3, 96)]  # consumers, and n
    times = yield [
        linear(down * 128, across * n, LINE, tile).with_fields(epilogue="gelu(acc)")
        for consumers, n in tiles
        for tile in [pinned(gpu._replace(kernel="pingpong"), 128, n)]
        for down, across in (gpu.grid(consumers * turns), gpu.grid(2 * consumers * turns))
    ]
    two, three = ((times[2 * i + 1] - times[2 * i]) / n for i, (_, n) in enumerate(tiles))
    return {"side_by_side_factor": [three / two]}


def four_bit_weights(gpu: Gpu) -> Probe:
    """Two consumers have room to decode ahead with 128 rows, and none with 160. The cycles of
    multiplying and of issuing are those of work_cycles in src/family/matmul/hopper_mixed.c."""
    (down, across), rows, blocks, k = gpu.grid(1), [128, 160], [16, 48], 128
    times = yield [
        four_bit_linear(down * m, across * 128, count * k, pinned(gpu, m, 128, k=k), group=k)
        for m in rows
        for count in blocks
    ]
    roomy, crowded = (fit([blocks], times[i : i + 2])[0] / 2 for i in (0, 2))
    multiplying = [4 * m for m in rows]
    exposed = [(256 + m / 2) ** 2 / (4 * m) for m in rows]
    share = max((roomy - multiplying[0]) / exposed[0], 0)
    return {
        "exposed_issue_share": [share],
        "crowded_sums_factor": [crowded / (multiplying[1] + share * exposed[1])],
    }


def line_loads(gpu: Gpu) -> Probe:
    """The smallest tile waits for its loads, whose rows start at each alignment in turn."""
    (down, across), blocks = gpu.grid(1), [24, 72]
    times = yield [
        linear(down * 64, across * 64, count * LINE, pinned(gpu, 64, 64), k_padding=padding)
        for padding in (8, 16, 32, 64)
        for count in blocks
    ]
    return {"line_cycles": [fit([blocks], times[i : i + 2])[0] / 128 for i in range(0, 8, 2)]}


def straddling_loads(gpu: Gpu) -> Probe:
    """The largest tile loads for about as long as it multiplies, once its rows start in the middle
    of a line. Multicast then spares it a third of those loads."""
    (down, across), k = gpu.grid(12), 48 * LINE
    alone, shared = yield [
        linear(down * 128, across * 256, k, pinned(gpu, 128, 256, cluster=cluster), k_padding=16)
        for cluster in (1, 2)
    ]
    saved = min(max(alone / shared - 1, 0), 0.25)
    return {"straddling_load_share": [3 * saved / (1 - 2 * saved)]}


def multicast_lines(gpu: Gpu) -> Probe:
    """The smallest tile again, in clusters that load each of its lines once."""
    tile, blocks = pinned(gpu, 64, 64, cluster=4, k=2 * LINE), [24, 72]
    times = yield [linear(256, gpu.sm_count // 5 * 64, count * LINE, tile) for count in blocks]
    return {"multicast_line_cycles": [fit([blocks], times)[0] / 128]}


def zero_lines(gpu: Gpu) -> Probe:
    """B is N-major, and its one tile has all of its 64 columns, or 8."""
    m, blocks = gpu.sm_count * 64, 16
    k = blocks * LINE
    whole, cut = yield [
        Call(
            "matmul",
            json.dumps({"tile": pinned(gpu, 64, 64)}),
            "bf16",
            (Operand("a", (m, k)), Operand("b", (k, n), 64 - n), Operand("out", (m, n))),
        )
        for n in (64, 8)
    ]
    return {"zero_line_cycles": [max(cut - whole, 0) / blocks / 56]}


def multicast(gpu: Gpu) -> Probe:
    waves, blocks = [1, 2, 4, 8, 16, 32], 64
    times = yield [
        linear(down * 128, across * 256, blocks * LINE, pinned(gpu, 128, 256, cluster=cluster))
        for down, across in map(gpu.grid, waves)
        for cluster in (1, 2)
    ]
    added = [(times[2 * i + 1] - times[2 * i]) / (each * blocks) for i, each in enumerate(waves)]
    return {
        "long_multicast_cycles": [added[-1]],
        "long_run_waves": [crossing(waves, times[::2], times[1::2]) / 2],
    }


def short_multicast(gpu: Gpu) -> Probe:
    """One wave of a tile that has one warpgroup."""
    (down, across), blocks = gpu.grid(1), [4, 16, 64]
    times = yield [
        linear(down * 64, across * 128, count * LINE, pinned(gpu, 64, 128, cluster=cluster))
        for count in blocks
        for cluster in (1, 2)
    ]
    added = [shared - alone for alone, shared in zip(times[::2], times[1::2], strict=True)]
    each_block, start = fit([blocks], added)
    return {"short_multicast_cycles": [each_block], "multicast_start_cycles": [max(start, 0)]}


def clusters_of_four(gpu: Gpu) -> Probe:
    """The most blocks that take well under twice as long as the fewest."""
    counts = list(range(gpu.sm_count // 4 * 4 - 24, gpu.sm_count + 1, 4))
    tile = pinned(gpu, 128, 128, cluster=4)
    times = yield [linear(256, count // 2 * 128, 32 * LINE, tile) for count in counts]
    fitting = [count for count, time in zip(counts, times, strict=True) if time < 1.4 * times[0]]
    return {"blocks_in_fours": [max(fitting)]}


def unaligned_stores(gpu: Gpu) -> Probe:
    """Output rows start on a line, in the middle of a sector, and off every alignment. The last has
    batches, which rule out alignment peeling."""
    down, across = gpu.grid(4)
    m, n, k, tile = down * 128, across * 256, 12 * LINE, pinned(gpu, 128, 256)
    operands = Operand("a", (2, m // 2, k)), Operand("b", (2, k, n)), Operand("out", (2, m // 2, n))
    fields = json.dumps({"tile": tile})
    aligned, mid_sector, shifted = yield [
        Call("matmul", fields, "bf16", (*operands[:2], operands[2]._replace(padding=padding)))
        for padding in (0, 8, 1)
    ]
    each_sm = 2 * m * n / gpu.sm_count
    return {
        "mid_sector_bytes_a_cycle": [each_sm / max(mid_sector - aligned, each_sm / 1000)],
        "shifted_bytes_a_cycle": [each_sm / max(shifted - aligned, each_sm / 1000)],
    }


def attention_steps(gpu: Gpu) -> Probe:
    """Two whole waves of tiles of 128 rows, and of 192."""
    rows = [128, 192]
    tiles = [{"kernel": "wgmma", "q": q, "kv": 128, "splits": 1} for q in rows]
    heads = gpu.sm_count, gpu.sm_count
    times = yield [
        attention(1, heads, 2 * q, 4096, 64, tile=t) for q, t in zip(rows, tiles, strict=True)
    ]
    each_row, constant = fit([rows], times)
    return {"step_rows": [max(constant / each_row, 0)]}


def decoding(gpu: Gpu) -> Probe:
    counts = [gpu.sm_count * share // 16 for share in range(4, 11)]
    times = yield [
        attention(count, (4, 1), 1, 4096, 128, tile={"kernel": "decode", "splits": splits})
        for count in counts
        for splits in (max(gpu.sm_count // count, 2), 1)
    ]
    return {"decode_sm_share": [crossing(counts, times[::2], times[1::2]) / gpu.sm_count]}


def cached_keys(gpu: Gpu) -> Probe:
    """No tile pins the order of tiles, or how far prefetches run ahead, so these numbers follow
    from the L2 cache's size. Each half of that cache keeps its own copy of what all SMs read."""
    yield []
    return {"reused_bytes": [0.46 * gpu.l2_bytes], "prefetched_bytes": [0.08 * gpu.l2_bytes]}


Maker = Callable[[Gpu], Probe]
TENSOR_CORE_PROBES: list[Maker] = [
    split_k,
    finish,
    reading,
    last_wave,
    deep_few_rows,
    decoding,
    cached_keys,
]
HOPPER_PROBES: list[Maker] = [
    idle_sms,
    idle_reading,
    line_loads,
    straddling_loads,
    multicast_lines,
    zero_lines,
    multicast,
    short_multicast,
    clusters_of_four,
    cluster_sums,
    cluster_splits,
    light_weights,
    overlap,
    cached_loads,
    dense_loads,
    few_stages,
    rereading,
    unaligned_stores,
    streamed_weights,
    costly_epilogue,
    epilogues_side_by_side,
    four_bit_weights,
    attention_steps,
    lone_f64_mma,
]
CORES_TABLES = ("cores", "wide_few_rows", "across_few_rows")
KERNELS = {
    "wgmma": ("wgmma", "pingpong", "mma", "exact_mma", "f64_mma", "few_rows", *CORES_TABLES),
    "mma": ("mma", "few_rows", *CORES_TABLES),
    "cores": CORES_TABLES,
}


def refit(table: Table, gpu: Gpu, time: Timer) -> Table:
    """What this GPU has no kernel for stays as it was."""
    rows = [(kernel, row) for kernel in KERNELS[gpu.kernel] for row in table.tiles[kernel]]
    least = {
        k: min(own, key=lambda row: row.m * row.n * row.k_bytes) for k, own in table.tiles.items()
    }
    makers = TENSOR_CORE_PROBES * (gpu.kernel != "cores") + HOPPER_PROBES * (gpu.kernel == "wgmma")
    probes = [tile_cost(gpu, kernel, row, least[kernel]) for kernel, row in rows]
    probes += [make(gpu) for make in (lone_cores, *makers)]
    asked = [next(probe) for probe in probes]
    microseconds = time_each_once(asked, time)

    def solve(probe: Probe, own: list[Call], clock: float) -> Numbers:
        try:
            probe.send([clock * microseconds[call] for call in own])
        except StopIteration as done:
            return dict(done.value)
        raise RuntimeError("a probe yields its calls once")

    # The clock changes with the load, so the first tile's k-block stays the measure of a cycle.
    anchor = tile_cost(gpu, *rows[0], least[rows[0][0]])
    clock = rows[0][1].k_block_cycles / solve(anchor, next(anchor), 1)["k_block_cycles"][0]
    results = [solve(probe, own, clock) for probe, own in zip(probes, asked, strict=True)]

    tiles = {**table.tiles, **{kernel: [] for kernel in KERNELS[gpu.kernel]}}
    for (kernel, row), found in zip(rows, results, strict=False):
        tiles[kernel].append(row._replace(**{name: round(x) for name, (x,) in found.items()}))
    numbers = dict(table.numbers)
    for found in results[len(rows) :]:
        numbers.update(found)
    return Table(table.arch, table.gpu, tiles, numbers)
