"""The rowwise family against NumPy in float64, which shares no code with kiln."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
from arrays import INF, NAN, assert_close, assert_same, floats, normal
from emulated import DTYPES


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


def test_too_many_reductions_are_refused(fails):
    with fails("limit of 16", kiln.Status.SPEC):
        kiln.load("rms_norm", outputs=[{"name": "out", "expr": "row_max(x)+" * 17 + "1"}])


@pytest.mark.parametrize(
    ("dtype", "length", "tile"),
    [
        ("f32", 5120, {}),
        ("f32", 37, {}),
        ("f32", 1500, {"threads": 512, "unroll": 2}),
        ("f32", 5120, {"splits": 2}),
        ("f32", 3001, {"kernel": "general"}),
        ("f64", 5120, {}),
        ("f16", 12289, {}),
        ("bf16", 5120, {}),
    ],
)
def test_layer_norm_of_a_constant_row_is_zero(run, dtype, length, tile):
    constants = [1234.08, *np.random.default_rng(0).uniform(-5000, 5000, 7)]
    x = np.repeat(constants, length).reshape(-1, length).astype(DTYPES[dtype])
    ones = np.ones_like(x[0])
    out = run({"extends": "layer_norm", "tile": tile}, x=x, weight=ones, bias=ones - ones)
    assert_same(out, np.zeros_like(x))


@pytest.mark.parametrize("run_length", [4, 128])
def test_a_row_of_constant_runs_is_not_constant(run, run_length):
    x = np.repeat(floats([[3, 5] * 4, [3] * 7 + [11]]), run_length, 1)
    assert_same(run("var_mean", x=x)[1], floats([4, 4]))


@pytest.mark.parametrize("length", [64, 512])
def test_a_norm_survives_squares_whose_sum_overflows(run, length):
    ones, turns = np.ones(length, np.float32), np.resize(floats([-1, 1]), length)
    x = np.stack([ones * 5e18, ones * 1e18, ones * 3])
    assert_close(run("rms_norm", x=x, weight=ones), np.ones(x.shape))
    x = np.resize(floats([1e19, 2e19]), length)
    assert_close(run("layer_norm", x=x, weight=ones, bias=0 * ones), turns)


def test_a_row_that_is_scaled_first_may_hold_any_numbers(run):
    """The spec that docs/rows.md gives for rows whose squares overflow."""
    spec = {
        "extends": "rms_norm",
        "let": [
            {"name": "size", "expr": "maximum(row_max(abs(x)), 1)"},
            {"name": "y", "expr": "x / size"},
        ],
        "outputs": [
            {"name": "out", "expr": "y * rsqrt(row_mean(y * y) + eps / size / size) * weight"}
        ],
    }
    ones = np.ones(512, np.float32)
    assert_close(run(spec, x=ones * 1e25, weight=ones), ones)


@pytest.mark.parametrize("axes", [[-1], [0, 2]])
def test_var_mean_and_logsumexp_reduce_their_axes(run, axes):
    x = normal(3, 4, 50) * 30
    wide = x.astype(np.float64)
    var, mean = run({"extends": "var_mean", "axes": axes}, x=x)
    assert_close(var, wide.var(tuple(axes), ddof=1))
    assert_close(mean, wide.mean(tuple(axes)), atol=1e-5)
    expected = np.log(np.exp(wide).sum(tuple(axes), keepdims=True))
    assert_close(run({"extends": "logsumexp", "axes": axes, "keep_dims": True}, x=x), expected)


def test_logsumexp_keeps_infinities_and_nan(run):
    x = floats([[-INF, -INF], [-INF, 2], [INF, 1], [INF, INF], [NAN, INF], [3e38, -3e38]])
    assert_same(run("logsumexp", x=x), floats([-INF, 2, INF, INF, NAN, 3e38]))


def test_cross_entropy_ignores_one_target_and_shows_a_bad_one(run):
    x, target = normal(5, 9000) * 5, np.int64([8999, 0, -100, 9000, -1])
    loss = run("cross_entropy", x=x, target=target)
    expected = np.log(np.exp(x[:2].astype(np.float64)).sum(1)) - x[[0, 1], target[:2]]
    assert_close(loss[:2], expected)
    assert_same(loss[2:], floats([0, NAN, NAN]))


def test_a_value_a_row_may_not_vary_along_an_axis_that_only_the_call_shows(fails):
    outputs = [{"name": "out", "per_row": True, "expr": "row_sum(x) + index(1)"}]
    op = kiln.load("logsumexp", outputs=outputs, keep_dims=True)
    assert_same(op(np.ones((1, 2, 3), np.float32)), floats([[[3], [4]]]))
    with fails("would vary along axis 1"):
        op(np.ones((2, 3), np.float32))


@pytest.mark.parametrize("rows", [10, 1000, 3000, 20000])
@pytest.mark.parametrize("length", [384, 512, 640, 768])
def test_a_row_of_three_vectors_a_lane_needs_no_barrier(rows, length):
    x = np.zeros((rows, length), np.float16)
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("rms_norm", context=context).plan(x, x[0])
    assert step.kernel == "held"
    assert step.tile["group"] <= 32


@pytest.mark.parametrize(
    ("dtype", "length"), [(np.float16, 384), (np.float32, 192), (np.float32, 768)]
)
def test_many_rows_of_three_times_a_power_of_two_leave_no_lane_empty(dtype, length):
    x = np.zeros((4000, length), dtype)
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("layer_norm", context=context).plan(x, x[0], x[0])
    assert (step.tile["unroll"], step.tile["group"]) == (3, x[0].nbytes // 48)
