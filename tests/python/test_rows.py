"""Reduce, softmax and rowwise against NumPy in float64, which shares no code with kiln."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln

INF, NAN = np.inf, np.nan

REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "max_abs": lambda x, **axes: np.max(abs(x), **axes),
    "any": np.any,
    "all": np.all,
}


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def floats(values):
    return np.array(values, np.float32)


def assert_close(got, expected, rtol=1e-5, atol=0):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol, atol, equal_nan=False)


def softmax(scores, axis=-1):
    weights = np.exp(scores.astype(np.float64) - scores.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize("axes", [[-1], [0], [1], [0, 2], [2, -2], [], "all"], ids=str)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_follows_numpy(launch, name, axes):
    x = normal(3, 4, 5).round() if name in ("any", "all") else normal(3, 4, 5)
    keep = len(axes) == 1
    axis = None if axes == "all" else tuple(axes)
    expected = REDUCTIONS[name](x.astype(np.float64), axis=axis, keepdims=keep)
    got = launch(kiln.load(name, axes=axes, keep_dims=keep), x=x)
    assert_close(got.astype(np.float64), np.asarray(expected, np.float64), atol=1e-6)


@pytest.mark.parametrize("axes", [[0], [1], [2], "all"], ids=str)
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_an_index_is_the_first_among_ties(launch, name, axes):
    x = normal(7, 40, 200).round()
    expected = getattr(np, name)(x, axis=None if axes == "all" else axes[0])
    assert_array_equal(launch(kiln.load(name, axes=axes), x=x), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("argmax", [NAN, INF], 0),
        ("argmin", [-INF, NAN, NAN], 1),
        ("argmax", [-0.0, 0.0], 0),
        ("max", [INF, NAN], NAN),
        ("max_abs", [NAN, -INF], NAN),
        ("sum", [INF, -INF], NAN),
        ("any", [0, NAN], 1),
        ("sum", [], 0),
        ("prod", [], 1),
        ("mean", [], NAN),
        ("max_abs", [], 0),
        ("any", [], 0),
        ("all", [], 1),
    ],
    ids=str,
)
def test_special_and_empty_rows(launch, name, row, expected):
    assert_array_equal(launch(kiln.load(name), x=floats([row, row])), [expected, expected])


@pytest.mark.parametrize(
    ("name", "fields", "shape", "words"),
    [
        ("max", {}, (3, 0), "axis 1 .* is empty, so it has no max"),
        ("argmin", {"axes": "all"}, (0, 3), "has no argmin"),
        ("sum", {"axes": [2]}, (3, 4), r"axis 2, which shape \[3, 4\] does not have"),
        ("sum", {"axes": [1, -1]}, (3, 4), "axis 1 .* twice"),
        ("softmax", {"axis": -3}, (3, 4), "axis -3"),
    ],
)
def test_a_call_without_the_axes_is_refused(fails, name, fields, shape, words):
    with fails(words):
        kiln.load(name, **fields)(normal(*shape))


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("sum", {"axes": 0}, "a list such as"),
        ("sum", {"axes": [0, 0]}, "named twice"),
        ("sum", {"accumulate": "f16"}, "f32 or f64"),
        ("sum", {"map": "row_sum(x)"}, "rowwise"),
        ("sum", {"inputs": [{"name": "out"}]}, "two operands"),
        ("sum", {"tile": {"threads": 128, "group": 48}}, "group"),
        ("softmax", {"causal": "top"}, "top_left"),
        ("softmax", {"tile": {"splits": 9}}, "1 to 8"),
        ("softmax_step", {"causal": True}, "diagonal"),
        (
            "rms_norm",
            {"outputs": [{"name": "out", "expr": "row_max(x)+" * 17 + "1"}]},
            "limit of 16",
        ),
    ],
)
def test_a_bad_field_is_refused(fails, name, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(name, **fields)


def test_operands_of_the_wrong_shape_or_type_are_refused(fails):
    with fails(r'"mask": got shape \[2, 3, 4\], want one that broadcasts to \[3, 4\]'):
        kiln.load("softmax")(normal(3, 4), np.zeros((2, 3, 4), bool))
    with fails('"lse": got f64, want f32 in a call of f16'):
        kiln.load("softmax")(normal(3, 4, dtype=np.float16), lse=np.zeros(3))


def test_a_map_makes_a_dot_product_and_an_exact_count(launch):
    x, y = normal(5, 999), normal(999)
    dot = kiln.load("sum", inputs=[{"name": "y"}], map="x * y")
    assert_close(launch(dot, x=x, y=y), x.astype(np.float64) @ y, atol=1e-4)
    count = kiln.load("sum", map="x > 0", out_dtype="i64")
    assert_array_equal(launch(count, x=x), (x > 0).sum(1), strict=True)


def test_an_f16_mean_is_right_where_the_sum_would_overflow(launch):
    x = np.full((2, 5000), 60000, np.float16)
    assert_array_equal(launch(kiln.load("mean"), x=x), [60000, 60000])


@pytest.mark.gpu
@pytest.mark.parametrize("fields", [{}, {"tile": {"kernel": "general"}}])
def test_a_long_sum_is_accurate_and_the_same_on_every_run(torch, fields):
    x, total = torch.rand(2**26, device="cuda"), kiln.load("sum", **fields)
    results = {total(x).item() for _ in range(50)}
    assert len(results) == 1
    assert results.pop() == pytest.approx(x.double().sum().item(), rel=1e-6)


MODES = "branch", "mask", "none", "auto"


@pytest.mark.parametrize(("length", "kinds"), [(5000, 2), (8192, 3)])
def test_bound_checks_change_the_ptx(length, kinds):
    with kiln.Context("sm_90") as context:
        ops = {mode: kiln.load("sum", context=context, bound_checks=mode) for mode in MODES}
        texts = {mode: op.ptx(normal(4, length))[0] for mode, op in ops.items()}
    assert texts["branch"] != texts["mask"]
    assert len(set(texts.values())) == kinds


@pytest.mark.parametrize("length", [33, 5000, 8192, 50257])
@pytest.mark.parametrize("name", ["sum", "argmax"])
def test_bound_checks_leave_the_bits(launch, name, length):
    x = normal(7, length)
    assert len({launch(kiln.load(name, bound_checks=m), x=x).tobytes() for m in MODES}) == 1


@pytest.mark.parametrize("name", ["sum", "softmax"])
def test_growing_rows_plan_a_handful_of_kernels(name):
    memory = np.zeros(8 * 4096, np.float16)
    with kiln.Context("sm_90") as context:
        op = kiln.load(name, context=context)
        rows = (memory[: 8 * length].reshape(8, length) for length in range(1, 4097))
        assert len({step.source for x in rows for step in op.plan(x)}) <= 8


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_softmax_follows_its_definition(launch, axis):
    x, mask = 9 * normal(5, 33, 100), normal(33, 100) > 1.5
    mask[:, 0] = mask[0] = False
    mask &= axis != 0
    scores = np.where(mask, -INF, x * np.float32(0.3))
    lse = np.empty(np.delete(x.shape, axis), np.float32)
    out, lse = launch(kiln.load("softmax", axis=axis), x=x, mask=mask, scale=0.3, lse=lse)
    assert_close(out, softmax(scores, axis))
    assert_close(lse, np.logaddexp.reduce(scores.astype(np.float64), axis), atol=1e-6)
    logs = launch(kiln.load("log_softmax", axis=axis), x=x, mask=mask, scale=0.3)
    with np.errstate(divide="ignore"):
        assert_close(logs, np.log(softmax(scores, axis)), atol=1e-6)


@pytest.mark.parametrize(
    ("causal", "queries", "keys", "seen"),
    [
        (True, 1, 100, [100]),
        ("bottom_right", 3, 5, [3, 4, 5]),
        ("bottom_right", 4, 2, [0, 0, 1, 2]),
        ("top_left", 3, 5, [1, 2, 3]),
        ("top_left", 3, 2, [1, 2, 2]),
    ],
)
def test_a_causal_query_sees_the_keys_up_to_its_own(launch, causal, queries, keys, seen):
    out = launch(kiln.load("softmax", causal=causal), x=normal(2, queries, keys))
    assert_array_equal(out > 0, [np.arange(keys) < np.array(seen)[:, None]] * 2)


def test_a_hidden_row_gives_zeros_and_never_nan(launch):
    x = floats([[NAN, 1], [-INF, -INF], [-70000, -65000], [NAN, 3]])
    mask = np.array([[1, 1], [0, 0], [0, 0], [7, 0]], np.uint8)
    out, lse = launch(kiln.load("softmax", masked_below=-60000), x=x, mask=mask, lse=x[:, 0].copy())
    assert_array_equal(out, [[0, 0], [0, 0], [0, 0], [0, 1]])
    assert_array_equal(lse, [-INF, -INF, -INF, 3])
    logs = launch(kiln.load("log_softmax"), x=x, mask=mask, masked_below=-60000)
    assert_array_equal(logs, [[-INF, -INF], [-INF, -INF], [-INF, -INF], [-INF, 0]])


def test_chained_steps_equal_one_softmax(launch):
    x, step = 4 * normal(40, 3000), kiln.load("softmax_step")
    x[3, :1100] = -INF
    running_max, running_sum, weights = floats(-INF), floats(0), np.zeros((40, 0))
    for start, end in (0, 1), (1, 1), (1, 1025), (1025, 2980), (2980, 3000):
        chunk, running_max, running_sum, correction = launch(
            step,
            x=x[:, start:end],
            running_max=running_max,
            running_sum=running_sum,
            diagonal=3000 - 40 - start,
        )
        weights = np.hstack([weights * correction[:, None], chunk])
    whole = launch(kiln.load("softmax", causal=True), x=x)
    assert_close(weights / running_sum[:, None], whole)
    assert_close(whole, softmax(np.where(np.tri(40, 3000, 3000 - 40), x, -INF)))


def test_the_norms_follow_their_definitions(launch):
    x, residual, (weight, bias) = *normal(2, 9, 1000), normal(2, 1000)

    def rms_norm(rows):
        return (
            rows / np.sqrt(np.square(rows, dtype=np.float64).mean(1, keepdims=True) + 0.1) * weight
        )

    assert_close(launch(kiln.load("rms_norm"), x=x, weight=weight, eps=0.1), rms_norm(x))
    total, out = launch(kiln.load("add_rms_norm"), x=x, residual=residual, weight=weight, eps=0.1)
    assert_array_equal(total, x + residual)
    assert_close(out, rms_norm(total))
    out = launch(kiln.load("layer_norm"), x=x, weight=weight, bias=bias, eps=0.1)
    assert_close(out, rms_norm(x - x.mean(1, np.float64, keepdims=True)) + bias, atol=1e-6)


@pytest.mark.parametrize("length", [1000, 4096, 300_001])
def test_layer_norm_keeps_a_small_spread_under_a_large_mean(launch, length):
    x = normal(3, length) + np.float32(1e4)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    out = launch(kiln.load("layer_norm"), x=x, weight=floats(1), bias=floats(0))
    assert_close(out, expected, atol=2 * np.spacing(np.float32(1e4)))  # the mean is an f32


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_countless_empty_rows_take_no_time(name):
    assert kiln.load(name)(np.empty((2**40, 0), np.float32)).shape == (2**40, 0)
