"""The reduce family against NumPy in float64, which shares no code with kiln."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
from arrays import INF, NAN, assert_close, assert_same, floats, normal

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
    ],
)
def test_a_bad_field_is_refused(fails, name, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(name, **fields)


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


def test_growing_rows_plan_a_handful_of_kernels():
    memory = np.zeros(8 * 4096, np.float16)
    with kiln.Context("sm_90") as context:
        op = kiln.load("sum", context=context)
        rows = (memory[: 8 * length].reshape(8, length) for length in range(1, 4097))
        assert len({step.source for x in rows for step in op.plan(x)}) <= 8


@pytest.mark.parametrize("axis", [0, 1])
def test_no_part_of_a_product_overflows(run, axis):
    rows = floats([range(64), range(63, -1, -1), [2.0**100] * 32 + [2.0**-100] * 32])
    x = rows if axis else np.ascontiguousarray(rows.T)
    assert_same(run({"extends": "prod", "axes": [axis]}, x=x), floats([0, 0, 1]))


def test_a_long_product_ends_at_its_zero(run):
    assert_same(run("prod", x=np.arange(20000.0)[::-1].copy()), np.array(0.0))


def test_an_integer_product_is_exact_until_it_passes_i64(run):
    x = np.int64([[4097, 4097, 1], [2**31 + 1, 2**31 + 1, -1], [2**40, -(2**40), 3], [2**62, 4, 0]])
    assert_same(run("prod", x=x), np.int64([16785409, -((2**31 + 1) ** 2), -(2**63), 0]))
    assert run({"extends": "prod", "out_dtype": "f32"}, x=x)[2] == -3 * 2.0**80


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_integer_reductions_have_their_types(dtype):
    x = np.array([[100, 127, 3, 100], [1, 0, 5, 2]], dtype)
    expected = {
        "sum": x.sum(1, np.int64),
        "prod": x.prod(1, np.int64),
        "mean": x.mean(1, np.float32),
        "max": x.max(1),
        "min": x.min(1),
        "max_abs": x.max(1),
        "argmax": x.argmax(1),
        "all": np.uint8(x.all(1)),
    }
    for name, values in expected.items():
        assert_same(kiln.load(name)(x), values, name)


def test_a_map_sees_the_inputs_coordinates(run):
    x = normal(5, 40)
    spec = {"extends": "sum", "map": "where(index(1) <= index(0), x, 0)"}
    assert_close(run(spec, x=x), np.tril(x).sum(1), atol=1e-6)


@pytest.mark.parametrize("length", [20, 32, 48, 64, 96, 128])
def test_most_of_a_short_rows_loads_are_inside_it(length):
    with kiln.Context("sm_90") as context:
        op = kiln.load("sum", context=context, axes=[1])
        (step,) = op.plan(np.zeros((5000, length), np.float32))
    loaded = 4 * step.tile["group"] * step.tile["unroll"]
    assert length <= loaded < 2 * length
