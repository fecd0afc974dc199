"""Ragged, paged, fp8 and latent attention against float64, on each kind of device."""

import math
import mmap
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln
from batches import BF16, E4M3, Batch

MIXED = [(1, 130), (0, 20), (70, 70), (3, 0), (1, 16), (2, 17), (33, 129), (1, 1), (5, 3), (1, 63)]


def check(launch, op, operands, expected):
    """The weights and the result are each rounded once, to the type of `out`."""
    out, lse = launch(op, **operands, lse=np.full(expected[1].shape, 7, np.float32))
    slack = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5}[out.dtype.name]
    assert_allclose(out.astype(float), expected[0], slack, slack, equal_nan=False)
    assert_allclose(lse, expected[1], 2e-5, 2e-5, equal_nan=False)


def random_sizes(seed):
    random = np.random.default_rng(seed)
    edges = np.add.outer([1, 16, 32, 64, 128, 256], [-1, 0, 1]).ravel()
    queries = random.choice([0, 1, 1, 1, 2, 4, 5, 31, 65][: 4 if seed % 2 else 9], 7)
    return [
        *zip(queries, queries * random.integers(2) + random.choice(edges, 7), strict=True),
        (1, 9),
    ]


@pytest.mark.usefixtures("reports")
@pytest.mark.parametrize("seed", range(8))
def test_seeded_batches_of_shuffled_pages(launch, seed):
    batch = Batch(seed, random_sizes(seed), [(4, 1), (3, 1), (2, 2), (8, 1)][seed // 2])
    window = [None, 40, None, 1][seed % 4]
    batch.spoil_before(window or 2**20)
    operands = batch.paged([16, 1, 256, 7, 16][seed % 5], heads_first=seed % 3 == 0)
    check(launch, kiln.load("paged_attention", window=window), operands, batch.exact(window=window))


@pytest.mark.parametrize(
    "seed", [0, 3, *(pytest.param(n, marks=pytest.mark.gpu) for n in (1, 2, *range(4, 12)))]
)
def test_seeded_batches_with_every_option(launch, seed):
    is_latent, fp8 = seed % 2, seed % 3 == 0
    d, dv, heads = (576, 512, (8, 1)) if is_latent else (64 << seed // 2 % 3, None, (4, 2))
    sizes = random_sizes(seed // 2 + 8)
    batch = Batch(seed, sizes, heads, d, dv, BF16, E4M3 if fp8 else None)
    window = [100, 33, 2**20][seed % 5 % 3]
    sinks = batch.normal(heads[0], np.float32)
    batch.spoil_before(window)
    if is_latent:
        batch.v = [k[..., :dv] for k in batch.k]
    operands = batch.paged([16, 64, 1, 24, 7][seed % 5]) | {"sinks": sinks, "window": window}
    if is_latent:
        operands["v"] = operands["k"][..., :dv]
    scales = {name: 0.5 + batch.random.random((8, heads[1]), np.float32) for name in "kv" if fp8}
    op = kiln.load(
        "paged_attention",
        sinks=True,
        score="3 * tanh(s / 3)",
        quantized={name: {"format": "f8_e4m3"} for name in scales},
    )
    expected = batch.exact(
        window=window,
        score=lambda s, *_place: 3 * np.tanh(s / 3),
        sinks=sinks,
        scales=[scales.get(name, 1) for name in "qkv"],
    )
    check(launch, op, operands | {f"{name}_scale": x for name, x in scales.items()}, expected)


@pytest.mark.parametrize(
    "sizes",
    [
        [(300, 300)],  # several turns
        [(20, 2100)],  # splits
        [(9, 1300), (0, 7), (30, 30), (1, 1100)],
        [(0, 1), *[(2, 40)] * 29],
    ],
)
def test_blocks_list_their_own_tiles_in_a_small_call(launch, sizes):
    batch = Batch(21, sizes, heads=(2, 1))
    check(launch, kiln.load("paged_attention"), batch.paged(16), batch.exact())


@pytest.mark.parametrize("page_size", [8, 48, 256, None])
def test_tma_leaves_out_the_keys_that_no_query_sees(launch, page_size):
    batch = Batch(19, [(70, 411), (20, 139), (40, 3)])
    batch.spoil_before(150)
    op = kiln.load("paged_attention", paged=bool(page_size), window=150, tile={"q": 128})
    operands = batch.paged(page_size) if page_size else batch.ragged()
    check(launch, op, operands, batch.exact(window=150))


@pytest.mark.parametrize("splits", [1, 2, 8])
@pytest.mark.parametrize(
    "sizes",
    [
        [(1, 900), (1, 800)],  # each tile starts a share
        [(1, 1500), *[(1, 130), (0, 9), (1, 0), (2, 260)] * 3],  # shares cut tiles anywhere
        [(12, 1300), (1, 5)],  # and tiles cut queries
    ],
)
def test_decoding_shares_the_keys_among_its_blocks(launch, sizes, splits):
    batch = Batch(20, sizes, heads=(3, 1))
    op = kiln.load("paged_attention", tile={"kernel": "decode", "q": 16, "splits": splits})
    check(launch, op, batch.paged(16), batch.exact())


@pytest.mark.parametrize("window", [2, 33, 63, 700])
def test_a_latent_window_may_straddle_blocks(launch, window):
    batch = Batch(22, [(1, 129), (2, 1031), (1, 65)], (8, 1), 576, 512, BF16)
    batch.spoil_before(window)
    operands = batch.paged(64) | {"window": window}
    check(launch, kiln.load("paged_attention"), operands, batch.exact(window=window))


@pytest.mark.parametrize("causal", [False, True])
def test_a_ragged_sequence_is_safe_from_its_neighbours(launch, causal):
    batch = Batch(1, MIXED)
    batch.k[1][:] = batch.v[1][:] = np.nan  # of the sequence with no queries
    check(launch, kiln.load("ragged_attention", causal=causal), batch.ragged(), batch.exact(causal))


@pytest.mark.parametrize("queries", [1, 40])
def test_a_long_sequence_among_short_ones_is_split(launch, queries):
    batch = Batch(2, [(1, 30), (queries, 2100), (1, 1500), (1, 5)], heads=(2, 1))
    check(launch, kiln.load("paged_attention"), batch.paged(16), batch.exact())


def test_many_sequences_take_several_rounds_to_schedule(launch):
    batch = Batch(3, [(1, 1 + index % 5) for index in range(270)], heads=(1, 1))
    check(launch, kiln.load("paged_attention"), batch.paged(4), batch.exact())


def test_a_page_table_may_be_too_wide_to_share(launch):
    batch = Batch(3, [(1, 1 + index % 16) for index in range(260)], heads=(1, 1))
    operands = batch.paged(16)
    operands["page_table"] = np.broadcast_to(operands["page_table"][:, :1].copy(), (260, 2**24))
    with kiln.Context("sm_90") as context:
        steps = kiln.load("paged_attention", context=context).plan(operands)
    assert [step.kernel for step in steps[:2]] == ["schedule", "decode"]
    check(launch, kiln.load("paged_attention"), operands, batch.exact())


def test_sequences_may_share_pages(launch):
    batch = Batch(4, [(1, 40), (1, 37)])
    batch.k[1][:32], batch.v[1][:32] = batch.k[0][:32], batch.v[0][:32]
    operands = batch.paged(16)
    operands["v"][operands["page_table"][1, :2]] = np.nan
    operands["page_table"][1, :2] = operands["page_table"][0, :2]
    check(launch, kiln.load("paged_attention"), operands, batch.exact())


def test_a_score_a_mask_and_sinks_count_within_each_sequence(launch):
    batch = Batch(5, [*MIXED, (2, 600)], dtype=BF16)
    slope, sinks = np.float32([[0.5], [0.1], [0], [0.02]]), np.float32([2, -1, -np.inf, 6])
    mask = batch.random.random((len(batch.q), 1, 600)) < 0.3

    def score(s, token, head, query, key):
        tilted = 3 * np.tanh(s / 3) + slope[head] * (key - query) + (token % 3 == key)
        return np.where(mask[token, 0, key], -np.inf, tilted)

    op = kiln.load(
        "paged_attention",
        sinks=True,
        inputs=[{"name": "slope", "dtype": "f32"}],
        score="3 * tanh(s / 3) + slope * (key - query) + (index(0) % 3 == key)",
    )
    operands = batch.paged(16) | {"slope": slope, "sinks": sinks, "mask": mask}
    check(launch, op, operands, batch.exact(score=score, sinks=sinks))


@pytest.mark.parametrize(
    ("dtype", "d", "names"), [(BF16, 128, "kv"), (np.float16, 320, "kv"), (np.float16, 80, "qkv")]
)
def test_fp8_operands_have_a_scale_for_each_sequence_and_head(launch, dtype, d, names):
    sizes = [(1, 700), (0, 3), (21, 131), (2, 64)]
    batch = Batch(6, sizes, d=d, dtype=E4M3 if "q" in names else dtype, codes=E4M3)
    scales = {
        "q": np.float32([0.5, 1.25]),
        "k": np.float32(0.7),
        "v": batch.random.random((4, 2), np.float32),
    }
    op = kiln.load(
        "paged_attention",
        dtypes=["f16" if dtype is np.float16 else "bf16"],
        quantized={name: {"format": "f8_e4m3"} for name in names},
    )
    operands = batch.paged(16) | {f"{name}_scale": np.array(scales[name]) for name in names}
    check(launch, op, operands, batch.exact(scales=[scales[x] if x in names else 1 for x in "qkv"]))


@pytest.mark.parametrize(
    ("is_view", "page_size", "heads", "sizes"),
    [
        (True, 64, 16, [(1, 600), (2, 65), (1, 0), (5, 64), (1, 190)]),
        (False, 16, 16, [(1, 600), (2, 65), (1, 0), (5, 64)]),
        (True, 7, 128, [(1, 130), (1, 60), (1, 70)]),
        (True, 32, 4, [(20, 530), (1, 9)]),
    ],
)
def test_latent_attention_takes_any_v(launch, is_view, page_size, heads, sizes):
    batch = Batch(7, sizes, (heads, 1), 576, 512, BF16)
    if is_view:
        batch.v = [k[..., :512] for k in batch.k]
    operands = batch.paged(page_size)
    if is_view:
        operands["v"] = operands["k"][..., :512]
    check(launch, kiln.load("paged_attention"), operands, batch.exact())


def test_a_dense_batch_may_read_pages(launch):
    batch = Batch(8, [(3, 70), (3, 2), (3, 300)])
    operands = batch.paged(16) | {
        "q": batch.q.reshape(3, 3, 4, 64).swapaxes(1, 2),
        "q_starts": None,
    }
    out, lse = batch.exact()
    expected = out.reshape(3, 3, 4, 64).swapaxes(1, 2), lse.reshape(3, 3, 4).swapaxes(1, 2)
    check(launch, kiln.load("attention", paged=True, causal=True), operands, expected)


@pytest.mark.parametrize(
    ("queries", "keys", "d", "fields"),
    [
        (1, 4, 64, {"causal": True, "window": 2}),
        (40, 200, 64, {"causal": True, "window": 2}),
        (40, 200, 3, {"causal": True, "window": 2}),
        (40, 200, 64, {"causal": "top_left"}),
    ],
)
def test_a_dense_key_that_no_query_sees_has_no_effect(launch, queries, keys, d, fields):
    q, v = np.ones((1, 1, queries, d), np.float16), np.ones((1, 1, keys, d), np.float16)
    v[0, 0, slice(keys - queries - 1) if "window" in fields else slice(queries, None)] = np.nan
    assert_array_equal(launch(kiln.load("attention", **fields), q=q, k=v, v=v), q)


def test_tokens_outside_every_sequence_give_zeros(launch):
    batch = Batch(9, [(3, 20)])
    expected = batch.exact(sinks=np.zeros(4))
    q = np.full((45, 4, 64), np.nan, np.float16)
    q[2:5] = batch.q
    operands = batch.paged(16) | {
        "q": q,
        "q_starts": np.int32([2, 5]),
        "sinks": np.zeros(4, np.float32),
    }
    out, lse = np.zeros(q.shape), np.full(q.shape[:2], -np.inf)
    out[2:5], lse[2:5] = expected
    check(launch, kiln.load("paged_attention", sinks=True), operands, (out, lse))


def test_empty_sequences_leave_one_row(launch):
    batch = Batch(10, [(0, 0)] * 3 + [(1, 1)], heads=(21, 7))
    out = launch(kiln.load("ragged_attention"), **batch.ragged())
    assert_array_equal(out, batch.v[3].repeat(3, 1))


def test_a_far_page_has_a_64_bit_offset(device):
    shape, batch = (70_001, 16, 16, 128), Batch(11, [(1, 9)], heads=(16, 16), d=128)
    batch.v = batch.k
    operands = batch.paged(16) | {"page_table": np.int32([[70_000]]), "k": batch.k[0], "v": None}
    if device == "cuda":
        torch = pytest.importorskip("torch")
        operands = {
            name: torch.from_numpy(x).cuda() for name, x in operands.items() if x is not None
        }
        cache = torch.empty(shape, dtype=torch.float16, device="cuda")
    else:
        memory = mmap.mmap(-1, 2 * math.prod(shape))  # only the pages that are touched exist
        cache = np.frombuffer(memory, np.float16).reshape(shape)
    cache[70_000, :9] = operands["k"]
    out = kiln.load("paged_attention")(operands | {"k": cache, "v": cache})
    assert_allclose(out.tolist(), batch.exact()[0], 2e-3, 2e-3)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(
    ("name", "place", "value", "words"),
    [
        ("page_table", (0, 1), 7, "the page 7 is outside the cache of 7 pages"),
        ("page_table", (0, 0), -1, "the page -1 is outside"),
        ("kv_lengths", 0, 65, "the length 65 is outside 0 to 64"),
        ("kv_lengths", 0, -(2**31), "the length -2147483648 is outside"),
    ],
)
def test_a_bad_page_or_length_spoils_only_its_sequence(
    launch, reports, queries, name, place, value, words
):
    batch = Batch(12, [(queries, 48), (1, 32)])
    expected, operands = batch.exact()[0], batch.paged(16)
    operands["page_table"][0, 3] = 0
    operands[name][place] = value
    out = launch(kiln.load("paged_attention"), **operands)
    reports(words)
    assert_allclose(out[-1], expected[-1], 2e-3, 2e-3)


@pytest.mark.parametrize(
    "starts", [[0, 40, 3, 41], [-1, 3, 9, 41], [0, 3, 9, 2**31 - 1], [41, 0, 41, 0]]
)
def test_bad_query_starts_give_zeros(launch, reports, starts):
    operands = Batch(13, [(3, 9), (37, 50), (1, 20)]).paged(16) | {"q_starts": np.int32(starts)}
    out = launch(kiln.load("paged_attention"), **operands)
    reports("the start -?[0-9]+ is less than the one before it, or outside 0 to 41")
    assert not out.view(np.uint16).any()


def test_bad_key_starts_leave_a_sequence_no_keys(launch, reports):
    batch = Batch(14, [(2, 9), (1, 20)])
    out = launch(
        kiln.load("ragged_attention"), **batch.ragged() | {"kv_starts": np.int32([0, 9, 30])}
    )
    reports("the start 30 is less than the one before it, or outside 0 to 29")
    assert_allclose(out[:2], batch.exact(False)[0][:2], 2e-3, 2e-3)
    assert not out[2].any()


@pytest.mark.parametrize("length", [-5, 10])
def test_a_ragged_length_must_lie_within_its_sequence(launch, reports, length):
    operands = Batch(14, [(2, 9), (1, 20)]).ragged() | {"kv_lengths": np.int32([length, 20])}
    launch(kiln.load("ragged_attention"), **operands)
    reports(f"the length {length} is outside 0 to 9")


def test_a_mask_must_have_room_for_every_key(launch, reports):
    launch(kiln.load("paged_attention"), **Batch(15, [(1, 30)]).paged(16), mask=np.zeros(29, bool))
    reports("the length 30 is outside 0 to 29")


def test_two_halves_of_the_keys_merge_to_the_whole(launch):
    batch = Batch(16, [(2, 50), (1, 20), (1, 0)])
    operands, op, parts = batch.paged(16), kiln.load("paged_attention", causal=False), {}
    for name, first, lengths in ("a", 0, [32, 20, 0]), ("b", 2, [18, 0, 0]):
        half = {"page_table": operands["page_table"][:, first:], "kv_lengths": np.int32(lengths)}
        parts[name], parts[f"{name}_lse"] = launch(
            op, **operands | half, lse=np.zeros((4, 4), np.float32)
        )
    parts["b"][2] = np.nan  # its lse is -inf
    check(launch, kiln.load("merge_attention"), parts, batch.exact(False))


@pytest.mark.parametrize("quantized", [False, True])
def test_a_scatter_writes_slots_of_pages_and_skips_padding(launch, reports, quantized):
    x = np.random.default_rng(17).standard_normal((4, 2, 64)).astype(BF16)
    x[0, 0, :2] = 1e6, -1e6
    scale = np.float32([[0.3], [0.011]])
    rows = (x.astype(np.float32) / scale).clip(-448, 448).astype(E4M3) if quantized else x
    table = np.ones((3, 2, 16, 64), rows.dtype).swapaxes(1, 2)
    expected = table.copy()
    expected[[2, 0, 1], [15, 0, 1]] = rows[[0, 2, 3]]
    op = kiln.load(
        "scatter_rows",
        paged=True,
        quantized={"table": {"format": "f8_e4m3"}} if quantized else None,
    )
    assert op.inputs == ("ids", "x", "table", "table_scale")[: 3 + quantized]
    operands = {"x": x, "table": table, "table_scale": scale if quantized else None}
    assert launch(op, ids=np.int64([47, -1, 0, 17]), **operands).tobytes() == expected.tobytes()
    launch(op, ids=np.int64([48, -1, 0, 17]), **operands)
    reports("the id 48 is outside the table of 48 rows")


def manual_function():
    text = (Path(__file__).parents[3] / "docs" / "serving.md").read_text()
    (code,) = (
        each for each in re.findall("```python\n(.*?)```", text, re.S) if "def flash" in each
    )
    names = {}
    exec(code, names)
    return names["flash_attn_varlen_func"]


@pytest.mark.parametrize("paged", [False, True])
def test_the_manual_replaces_flash_attn_varlen_func(launch, paged):
    batch = Batch(18, MIXED)
    operands = batch.paged(16) if paged else batch.ragged()
    names = {
        "q_starts": "cu_seqlens_q",
        "kv_starts": "cu_seqlens_k",
        "kv_lengths": "seqused_k",
        "page_table": "block_table",
    }
    function = manual_function()
    out = launch(
        lambda given: function(
            **given, max_seqlen_q=70, causal=True, window_size=(30, 0), softcap=2.0
        ),
        **{names.get(name, name): x for name, x in operands.items()},
    )
    expected, _ = batch.exact(window=31, score=lambda s, *_: 2 * np.tanh(s / 2))
    assert_allclose(out, expected, 2e-3, 2e-3)


@pytest.mark.gpu
def test_one_graph_follows_starts_lengths_and_tables(torch):
    shapes = {"q": (200, 4, 64), "k": (400, 16, 2, 64), "v": (400, 16, 2, 64)}
    held = {
        name: torch.zeros(shape, dtype=torch.float16, device="cuda")
        for name, shape in shapes.items()
    }
    shapes = {"q_starts": (9,), "kv_lengths": (8,), "page_table": (8, 300)}
    held |= {
        name: torch.zeros(shape, dtype=torch.int32, device="cuda") for name, shape in shapes.items()
    }
    op, graph = kiln.load("paged_attention"), torch.cuda.CUDAGraph()
    op.prepare(held)
    with torch.cuda.graph(graph):
        out = op(held)
    for seed in range(12):
        sizes = [(min(q, 20), k) for q, k in random_sizes(seed)[1:]] + [
            (1 + seed % 3 * 25, 1 + 300 * seed)
        ]
        batch = Batch(seed, sizes)
        for name, x in batch.paged(16).items():
            held[name][tuple(map(slice, x.shape))] = torch.from_numpy(x).cuda()
        graph.replay()
        assert_allclose(out[: len(batch.q)].cpu(), batch.exact()[0], 2e-3, 2e-3, equal_nan=False)
        assert not out[len(batch.q) :].any()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": np.zeros((1, 3, 4, 64), np.float16)}, r"want \[tokens, heads, d\]"),
        ({"k": np.zeros((5, 2, 64), np.float16)}, r"want \[pages, page_size, kv_heads, d\]"),
        ({"v": np.zeros((9, 16, 2, 64), np.float16)}, "the same pages"),
        ({"q_starts": np.zeros(0, np.int32)}, r"want \[batch \+ 1\]"),
        ({"q_starts": np.zeros(3, np.int64)}, "want i32"),
        ({"page_table": np.zeros((3, 2), np.int32)}, r"want \[2, max_pages\]"),
        ({"kv_lengths": None}, '"kv_lengths" is missing'),
        ({"kv_lengths": np.zeros(3, np.int32)}, r"broadcasts to \[2\]"),
        ({"mask": np.zeros((2, 1, 30), bool)}, r"broadcasts to \[3, 4, 30\]"),
    ],
)
def test_a_bad_call_is_refused(fails, change, words):
    with fails(words):
        kiln.load("paged_attention")(Batch(0, [(1, 9), (2, 20)]).paged(16) | change)


@pytest.mark.parametrize(
    ("spec", "fields", "words"),
    [
        ("paged_attention", {"quantized": {"k": {"format": "i8"}}}, "f8_e4m3"),
        ("paged_attention", {"quantized": {"key": {"format": "f8_e4m3"}}}, "key"),
        ("paged_attention", {"inputs": [{"name": "page_table"}]}, "two operands"),
        ("embedding", {"quantized": {"table": {"format": "f8_e4m3"}}}, "only a scatter"),
    ],
)
def test_a_bad_field_is_refused(fails, spec, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(spec, **fields)


@pytest.mark.parametrize(
    ("arch", "codes", "queries", "d", "kernels"),
    [
        ("sm_90", None, 1, 128, "decode"),
        ("sm_90", None, 300, 128, "wgmma"),
        ("sm_90", None, 5000, 128, "schedule wgmma decode"),
        ("sm_90", None, 1, 576, "latent"),
        ("sm_90", E4M3, 5000, 128, "schedule wgmma decode"),
        ("sm_80", None, 300, 256, "schedule mma decode"),
        ("sm_80", E4M3, 300, 128, "schedule mma decode"),
    ],
)
def test_each_architecture_gets_tensor_cores(arch, codes, queries, d, kernels):
    operands = Batch(0, [(queries, 1500), (1, 9)], (4, 1), d, min(d, 512), codes=codes).paged(16)
    quantized = {name: {"format": "f8_e4m3"} for name in "kv" if codes}
    operands |= {f"{name}_scale": np.ones(1, np.float32) for name in quantized}
    with kiln.Context(arch) as context:
        steps = kiln.load("paged_attention", context=context, quantized=quantized).plan(operands)
    assert [step.kernel for step in steps] == [*kernels.split(), "merge"]
