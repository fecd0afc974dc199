"""Attention against NumPy on either device, and against PyTorch on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kiln

RANDOM = np.random.default_rng(5)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def plain(q, k, v, hidden=False, score=lambda s: s, scale=None):
    """The result and its lse, in float64."""
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    s = score(q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale))
    weights = np.where(hidden, 0, np.exp(s))
    sums = weights.sum(3, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights @ v / np.where(sums > 0, sums, 1), np.log(sums[..., 0])


def assert_close(got, expected):
    slack = 2e-3 if got.dtype == np.float16 else 2e-5
    assert_allclose(got, expected, slack, slack, equal_nan=False)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("queries", "keys"), [(1, 100), (70, 70), (40, 150), (150, 40)])
@pytest.mark.parametrize("causal", [False, True, "top_left"])
def test_grouped_heads_follow_numpy(launch, dtype, queries, keys, causal):
    q, k = normal(2, 6, queries, 16, dtype=dtype), normal(2, 2, keys, 16, dtype=dtype)
    v, lse = normal(2, 2, keys, 24, dtype=dtype), np.empty((2, 6, queries), np.float32)
    shift = {False: keys, True: keys - queries, "top_left": 0}[causal]
    expected = plain(q, k, v, np.arange(keys) > np.arange(queries)[:, None] + shift)
    out, lse = launch(kiln.load("attention", causal=causal), q=q, k=k, v=v, lse=lse)
    assert_close(out, expected[0])
    assert_close(lse, expected[1])


def test_a_window_a_mask_and_lengths_combine(launch):
    q, k, v = (normal(3, 2, count, 8, dtype=np.float16) for count in (50, 200, 200))
    mask, lengths = RANDOM.random((50, 200)) < 0.3, np.array([200, 77, 20], np.int32)
    behind = np.arange(50)[:, None] + lengths[:, None, None, None] - 50 - np.arange(200)
    expected, _ = plain(q, k, v, mask | (behind < 0) | (behind >= 30))
    for batch, length in enumerate(lengths):
        k[batch, :, length:] = v[batch, :, length:] = np.nan
    op = kiln.load("attention", causal=True, window=30)
    out = launch(op, q=q, k=k, v=v, mask=mask, kv_lengths=lengths)
    assert_close(out, expected)
    assert not out[2, :, :30].view(np.uint16).any()


def test_a_score_sees_positions_inputs_and_scalars(launch):
    q, k, v = (normal(1, 4, count, 32, dtype=np.float16) for count in (40, 90, 90))
    slopes = np.array([0.5, 0.25, 0.125, 0], np.float32).reshape(4, 1, 1)
    gap = np.arange(90) - (np.arange(40)[:, None] + 50)
    tilt = slopes * gap + np.arange(4).reshape(4, 1, 1) * (gap == -1)
    op = kiln.load(
        "attention",
        causal=True,
        inputs=[{"name": "slope", "dtype": "f32"}],
        scalars=[{"name": "cap"}],
        score="cap * tanh(s / cap) + slope * (key - query) + head * (key + 1 == query)",
    )
    expected, _ = plain(q, k, v, gap > 0, lambda s: 2 * np.tanh(s / 2) + tilt, 0.3)
    assert_close(launch(op, q=q, k=k, v=v, slope=slopes, cap=2, scale=0.3), expected)


@pytest.mark.parametrize("queries", [1, 100])
def test_a_row_below_the_threshold_is_hidden(launch, queries):
    q, k = np.ones((1, 2, queries, 8), np.float16), np.ones((1, 2, 600, 8), np.float16)
    k[0, 1] = -8000
    op = kiln.load("attention", masked_below=-60000)
    out, lse = launch(op, q=q, k=k, v=k, lse=np.empty((1, 2, queries), np.float32), scale=1)
    assert (out[0, 0] == 1).all()
    assert not out[0, 1].view(np.uint16).any()
    assert (lse[0, 1] == -np.inf).all()


@pytest.mark.parametrize(
    ("q", "k", "v", "more", "words"),
    [
        ((2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {}, r"want \[batch, heads, queries, d\]"),
        ((2, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {}, "one batch size"),
        ((1, 3, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {}, "a multiple of the key heads"),
        ((1, 2, 3, 8), (1, 0, 5, 8), (1, 0, 5, 8), {}, "a multiple of the key heads"),
        ((1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 6, 8), {}, "the same heads and keys"),
        ((1, 2, 3, 8), (1, 2, 5, 9), (1, 2, 5, 8), {}, "the same head size"),
        ((1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 513), {}, "a dv of at most 512"),
        ((1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {"window": 4}, 'needs a spec with "causal"'),
        ((1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {"mask": np.ones(3, bool)}, r"\[1, 2, 3, 5\]"),
        ((1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), {"kv_lengths": np.ones(2, np.int32)}, r"\[1\]"),
    ],
)
def test_a_bad_call_is_refused(fails, q, k, v, more, words):
    with fails(words):
        kiln.load("attention")(normal(*q), normal(*k), normal(*v), **more)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"window": 4}, 'a window needs "causal"'),
        ({"causal": True, "window": 0}, "1 to"),
        ({"score": "s + q"}, 'unknown name "q"'),
        ({"scalars": [{"name": "key"}]}, "a score has that name already"),
        ({"inputs": [{"name": "bias", "dtype": "f64"}]}, "no input is f64"),
        ({"inputs": [{"name": "scale"}]}, 'two operands are called "scale"'),
        ({"dtypes": ["f64"]}, "f64"),
        ({"tile": {"kernel": "wgmma", "q": 192, "kv": 256}}, "pass the registers"),
        ({"tile": {"q": 48}}, "no kernel has such a tile"),
    ],
)
def test_a_bad_field_is_refused(fails, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load("attention", **fields)


@pytest.mark.parametrize(
    ("arch", "dtype", "queries", "d", "kernel"),
    [
        ("sm_90", np.float16, 512, 128, "wgmma"),
        ("sm_90", np.float16, 512, 256, "wgmma"),
        ("sm_90", np.float16, 1, 128, "decode"),
        ("sm_90", np.float16, 1, 512, "latent"),
        ("sm_90", np.float32, 4096, 128, "mma"),
        ("sm_86", np.float32, 1, 128, "decode"),
        ("sm_86", np.float16, 512, 256, "mma"),
        ("sm_86", np.float16, 1, 256, "decode"),
        ("sm_75", np.float16, 512, 64, "general"),
    ],
)
def test_each_architecture_gets_its_kernel_with_every_feature(arch, dtype, queries, d, kernel):
    q, k = np.zeros((1, 8, queries, d), dtype), np.zeros((1, 2, 999, d), dtype)
    with kiln.Context(arch) as context:
        op = kiln.load("attention", context=context, causal=True, window=99, score="tanh(s)")
        steps = op.plan(q, k, k, np.zeros(999, bool), np.zeros(1, np.int32))
    assert steps[0].kernel == kernel


@pytest.mark.parametrize(
    ("dtype", "batch", "queries", "keys", "d", "tile"),
    [
        (np.float16, 1, 128, 128, 64, ("decode", 16)),
        (np.float16, 1, 128, 8192, 64, ("wgmma", 128)),
        (np.float16, 64, 128, 128, 64, ("wgmma", 64)),
        (np.float16, 24, 49, 49, 32, ("mma", 64)),
        (np.float16, 4, 256, 256, 128, ("wgmma", 64)),
        (np.float16, 64, 256, 256, 128, ("wgmma", 128)),
        (np.float32, 1, 128, 128, 64, ("decode", 16)),
        (np.float32, 12, 128, 128, 64, ("decode", 32)),
        (np.float32, 64, 128, 128, 64, ("mma", 64)),
    ],
)
def test_a_small_call_is_cut_into_more_blocks(dtype, batch, queries, keys, d, tile):
    q, k = np.zeros((batch, 8, queries, d), dtype), np.zeros((batch, 8, keys, d), dtype)
    with kiln.Context("sm_90") as context:
        step = kiln.load("attention", context=context).plan(q, k, k)[0]
    assert (step.kernel, step.tile["q"]) == tile


@pytest.mark.parametrize(
    ("windows", "tile"), [(12, ("mma", 64)), (80, ("mma", 32)), (600, ("wgmma", 64))]
)
def test_a_short_bias_goes_by_the_count_of_windows(windows, tile):
    q, bias = np.zeros((windows, 8, 56, 32), np.float16), np.zeros((windows, 8, 56, 56), np.float16)
    with kiln.Context("sm_90") as context:
        op = kiln.load("attention", context=context, inputs=[{"name": "bias"}], score="s + bias")
        (step,) = op.plan(q, q, q, bias=bias)
    assert (step.kernel, step.tile["kv"], step.tile["stages"]) == (*tile, 2)


@pytest.mark.parametrize(("keys", "kv"), [(100, 128), (150, 192), (250, 128), (340, 192)])
def test_a_short_decode_takes_a_few_long_steps_and_no_merge(keys, kv):
    q, k = np.zeros((1, 32, 1, 128), np.float16), np.zeros((1, 8, keys, 128), np.float16)
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("attention", context=context).plan(q, k, k)
    assert (step.kernel, step.tile["kv"]) == ("decode", kv)


@pytest.mark.parametrize("room", [150, 340, 700])
def test_a_short_decode_with_lengths_has_one_tile_for_every_capacity(room):
    q, k = np.zeros((1, 32, 1, 64), np.float16), np.zeros((1, 8, room, 64), np.float16)
    with kiln.Context("sm_90") as context:
        op = kiln.load("attention", context=context)
        (step,) = op.plan(q, k, k, kv_lengths=np.zeros(1, np.int32))
    assert (step.kernel, step.tile["kv"], step.tile["stages"]) == ("decode", 128, 3)


def test_scratch_memory_does_not_grow_with_the_scores():
    with kiln.Context("sm_90") as context:
        op = kiln.load("attention", context=context)
        for queries in 1, 64, 2**16:
            q, k = (
                np.zeros((1, 1, queries, 64), np.float16),
                np.zeros((1, 1, 2**20, 64), np.float16),
            )
            assert op.prepare(q, k, k) < 2**23


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize(
    ("kernel", "queries", "d"),
    [("wgmma", 1000, d) for d in (64, 128, 256)] + [("mma", 1000, 128), ("decode", 1, 128)],
)
def test_the_error_is_at_most_twice_that_of_pytorch(torch, dtype, spread, kernel, queries, d):
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(4, 8, count, d, dtype=getattr(torch, dtype), device="cuda")
        for count in (queries, 1000, 1000)
    )
    q *= spread
    causal, attend = queries > 1, torch.nn.functional.scaled_dot_product_attention
    exact = attend(q.double(), k.double(), v.double(), is_causal=causal)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        theirs = attend(q, k, v, is_causal=causal) - exact
    ours = kiln.load("attention", causal=causal, tile={"kernel": kernel})(q, k, v) - exact
    assert ours.abs().max() <= 2 * theirs.abs().max()
    assert ours.norm() <= 2 * theirs.norm()


@pytest.mark.gpu
def test_one_graph_decodes_while_the_cache_grows(torch):
    torch.manual_seed(0)
    q = torch.randn(1, 32, 1, 128, dtype=torch.float16, device="cuda")
    source = torch.randn(2, 1, 8, 4096, 128, dtype=torch.float16, device="cuda")
    cache, length = torch.full_like(source, torch.nan), torch.zeros(1, dtype=torch.int32).cuda()
    op, graph = kiln.load("attention", causal=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = op(q, cache[0], cache[1], kv_lengths=length)
    scores = q.double().view(1, 8, 4, 128) @ source[0].double().mT / 128**0.5
    values, worst = source[1].double(), torch.zeros((), device="cuda")
    for count in range(1, 4097):
        cache[..., count - 1, :] = source[..., count - 1, :]
        length += 1
        graph.replay()
        expected = scores[..., :count].softmax(3) @ values[..., :count, :]
        worst = worst.maximum((out.view_as(expected) - expected).abs().max() / expected.std())
    assert worst < 4e-3


@pytest.mark.gpu
def test_the_time_follows_the_length_in_use(torch):
    q = torch.randn(32, 32, 1, 128, dtype=torch.float16, device="cuda")
    cache = torch.randn(2, 32, 8, 16384, 128, dtype=torch.float16, device="cuda")
    lengths = torch.zeros(32, dtype=torch.int32, device="cuda")
    op, graph = kiln.load("attention"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        op(q, cache[0], cache[1], kv_lengths=lengths)

    def milliseconds(length):
        lengths.fill_(length)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(21)]
        for mark in marks:
            graph.replay()
            mark.record()
        torch.cuda.synchronize()
        return min(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))

    assert 3 * milliseconds(256) < milliseconds(4096) < milliseconds(16384) / 3
