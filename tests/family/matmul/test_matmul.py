"""Matmul against NumPy in float64, and the calls and specs that it refuses."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def test_the_tiled_example_of_the_manual(launch):
    counting = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    op = kiln.load("matmul", tiled={name: [[2, 2]] for name in ("a", "b", "out")})
    assert_array_equal(launch(op, a=counting, b=counting).ravel()[:4], [84, 94, 124, 142])


@pytest.mark.parametrize(
    ("a", "b"),
    [((5, 7), (7, 3)), ((4, 1, 33, 40), (1, 3, 40, 24)), ((9, 0), (0, 4)), ((2, 1, 64), (64, 72))],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_product_follows_numpy(launch, dtype, a, b):
    a, b = normal(*a, dtype=dtype), normal(*b, dtype=dtype)
    out = launch(kiln.load("matmul"), a=a, b=b)
    assert out.dtype == dtype
    assert_allclose(out, a.astype(np.float64) @ b, np.finfo(dtype).eps, 2e-5, equal_nan=False)


def test_linear_adds_its_bias_before_the_epilogue(launch):
    x, weight, bias, skip = normal(2, 19, 48), normal(40, 48), normal(40), normal(2, 19, 40)
    op = kiln.load("linear", inputs=[{"name": "skip"}], epilogue="relu(acc) + skip")
    product = x.astype(np.float64) @ weight.T
    for given, acc in ({"bias": bias}, product + bias), ({}, product):
        out = launch(op, x=x, weight=weight, skip=skip, **given)
        assert_allclose(out, np.maximum(acc, 0) + skip, 0, 2e-5, equal_nan=False)


def test_an_epilogue_input_may_be_the_output():
    a, b, total = normal(6, 5), normal(5, 4), normal(6, 4)
    expected = total + a @ b
    kiln.load("matmul", inputs=[{"name": "c"}], epilogue="acc + c")(a, b, total, out=total)
    assert_allclose(total, expected, 0, 1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("name", "fields", "a", "b", "words"),
    [
        ("matmul", {}, (3, 4), (5, 6), "want the same k"),
        ("matmul", {}, (2, 3, 4), (3, 4, 6), "batch axes that broadcast"),
        ("matmul", {}, (4,), (4, 6), r'"a": got shape \[4\], want \[..., m, k\]'),
        ("linear", {}, (4,), (2, 6, 4), r'"weight": .* want \[n, k\]'),
        ("matmul", {"tiled": {"a": [[2, 2]]}}, (4, 4), (4, 4), r"a grid .* and then \[2, 2\]"),
        ("matmul", {"tiled": {"out": [[2, 2]]}}, (3, 4), (4, 4), "whole tiles"),
    ],
)
def test_shapes_that_do_not_multiply_are_refused(fails, name, fields, a, b, words):
    with fails(words):
        kiln.load(name, **fields)(normal(*a), normal(*b))


def test_the_output_may_not_be_a_factor(fails):
    a = normal(4, 4)
    with fails('"out" overlaps "a": want separate memory'):
        kiln.load("matmul")(a, normal(4, 4), out=a)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"epilogue": "acc + a"}, 'unknown name "a"'),
        ({"inputs": [{"name": "acc"}]}, "it is the product"),
        ({"inputs": [{"name": f"x{i}"} for i in range(9)]}, "8"),
        ({"tiled": {"c": [[2, 2]]}}, 'unknown key "c"'),
        ({"tiled": {"a": [8, 8]}}, r"as in \[\[8, 8\]\]"),
        ({"tiled": {"a": [[2, 2], [4]]}}, "as many edges"),
        ({"tiled": {"a": [[0, 2]]}}, "1 to"),
        ({"precision": "fast"}, "tf32"),
        ({"tile": {"kernel": "wgmma", "m": 256, "n": 256}}, "pass the registers"),
        ({"tile": {"m": 24}}, "no kernel has such a tile"),
        ({"tile": {"kernel": "mma", "m": 16, "n": 48}}, "for mma"),
    ],
)
def test_a_bad_field_is_refused(fails, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load("matmul", **fields)


@pytest.mark.parametrize(
    ("arch", "dtype", "m", "kernel"),
    [
        ("sm_90", np.float16, 512, "wgmma"),
        ("sm_90", np.float16, 1, "few_rows"),
        ("sm_90", np.float32, 512, "mma"),
        ("sm_80", np.float32, 512, "cores"),
        ("sm_100", np.float16, 512, "mma"),
        ("sm_80", np.float16, 16, "few_rows"),
        ("sm_75", np.float16, 512, "cores"),
    ],
)
def test_each_architecture_gets_its_kernel(arch, dtype, m, kernel):
    with kiln.Context(arch) as context:
        steps = kiln.load("linear", context=context).plan(
            np.zeros((m, 512), dtype), np.zeros((512, 512), dtype)
        )
    assert steps[0].kernel == kernel


@pytest.mark.parametrize(
    ("epilogue", "m", "kernel"),
    [("gelu(acc)", 8192, "pingpong"), ("gelu(acc)", 256, "wgmma")],
)
def test_a_costly_epilogue_hides_behind_the_next_tile(epilogue, m, kernel):
    with kiln.Context("sm_90") as context:
        op = kiln.load("linear", context=context, epilogue=epilogue)
        steps = op.plan(np.zeros((m, 512), np.float16), np.zeros((4096, 512), np.float16))
    assert steps[0].kernel == kernel


@pytest.mark.parametrize(("n", "k"), [(14336, 4096), (28672, 2048), (8192, 8192)])
def test_a_long_run_of_pingpong_tiles_multicasts(n, k):
    with kiln.Context("sm_90") as context:
        op = kiln.load("linear", context=context, epilogue="gelu_tanh(acc)")
        (step,) = op.plan(np.zeros((4096, k), np.float16), np.zeros((n, k), np.float16))
    assert step.tile["cluster"] == 2


def hopper_steps(name, *shapes, **more):
    with kiln.Context("sm_90") as context:
        op = kiln.load(name, context=context)
        return op.plan(*(np.zeros(shape, np.float16) for shape in shapes), **more)


@pytest.mark.parametrize(
    ("a", "b", "kernel"),
    [
        ((8192, 512), (4096, 512), "pingpong"),
        ((8192, 4096), (4096, 4096), "wgmma"),
        ((8192, 512), (4104, 512), "wgmma"),
        ((4096, 768), (50257, 768), "wgmma"),
    ],
)
def test_stores_of_whole_lines_hide_behind_the_next_tile_of_a_short_k(a, b, kernel):
    assert hopper_steps("linear", a, b)[0].kernel == kernel


@pytest.mark.parametrize(
    ("m", "n", "k", "cluster"), [(392, 768, 3072, 4), (1024, 768, 2560, 8), (1082, 1152, 5120, 8)]
)
def test_small_tiles_that_would_wait_for_the_l2_cache_multicast(m, n, k, cluster):
    (step,) = hopper_steps("linear", (m, k), (n, k))
    assert step.tile["cluster"] == cluster


@pytest.mark.parametrize("constant", [False, True])
def test_few_rows_by_a_small_weight_take_one_launch(constant):
    draw = np.random.default_rng(0)
    with kiln.Context("sm_90") as context:
        op = kiln.load("linear", context=context, constant_weight=constant)
        for _ in range(300):
            m, (n, k) = draw.integers(1, 9), 64 * draw.integers(4, 65, 2)
            steps = op.plan(np.empty((m, k), np.float16), np.empty((n, k), np.float16))
            assert len(steps) == 1, (m, n, k)


@pytest.mark.parametrize(
    ("n", "k", "kernel"),
    [(512, 768, "few_rows"), (512, 3072, "wgmma"), (3072, 768, "wgmma"), (4096, 4096, "few_rows")],
)
def test_a_light_weight_goes_to_wgmma_unless_it_is_tiny(n, k, kernel):
    assert [step.kernel for step in hopper_steps("linear", (4, k), (n, k))] == [kernel]


@pytest.mark.parametrize(("m", "n", "k"), [(700, 640, 384), (300, 2400, 128), (2, 6000, 384)])
def test_one_wave_of_a_short_k_leaves_room_for_the_next_kernel(m, n, k):
    (step,) = hopper_steps("linear", (m, k), (n, k))
    assert step.shared_bytes <= 113 * 1024


@pytest.mark.parametrize(("k", "kernel"), [(64, "pingpong"), (192, "pingpong"), (1024, "wgmma")])
def test_a_short_k_stores_while_it_multiplies(k, kernel):
    assert [step.kernel for step in hopper_steps("linear", (9000, k), (384, k))] == [kernel]


@pytest.mark.parametrize(
    ("m", "skip", "staged"),
    [
        (2000, (2000, 1024), True),
        (2000, (1024,), False),
        (2000, (2000, 1), False),
        (9, (9, 1024), False),
    ],
    ids=str,
)
def test_tma_loads_the_residual_of_a_large_tile(m, skip, staged):
    x, weight, skip = (np.empty(shape, np.float16) for shape in ((m, 2048), (1024, 2048), skip))
    with kiln.Context("sm_90") as context:
        op = kiln.load("linear", context=context, inputs=[{"name": "skip"}], epilogue="acc + skip")
        (step,) = op.plan(x, weight, skip=skip)
    assert ("RESIDUAL = 0" not in step.source) == staged


@pytest.mark.parametrize(
    ("k", "kernels"), [(10, ["cores"]), (300, ["pack", "pack", "few_rows"]), (304, ["few_rows"])]
)
def test_a_small_product_of_unaligned_rows_is_not_split(k, kernels):
    assert [step.kernel for step in hopper_steps("linear", (20, k), (200, k))] == kernels


def test_no_sm_has_room_for_more_than_its_share_of_an_exact_product():
    x, weight = np.empty((120, 512), np.float32), np.empty((2880, 512), np.float32)
    with kiln.Context("sm_90") as context:
        tile = {"kernel": "mma", "m": 32, "n": 32, "split_k": 1}
        (step,) = kiln.load("linear", context=context, tile=tile).plan(x, weight)
    assert 228 * 1024 // (step.shared_bytes + 1024) == -(-4 * 90 // 132)


def test_each_block_of_a_cluster_loads_whole_swizzle_patterns():
    """A kernel whose blocks do not would fail to compile."""
    drawn = np.random.default_rng(0).integers((65, 64, 64), (700, 1024, 1024), (2000, 3))
    with kiln.Context("sm_90") as context:
        op = kiln.load("linear", context=context)
        for m, n, k in [(264, 5264, 4296), *(drawn * (1, 8, 8)).tolist()]:
            step = op.plan(np.empty((m, k), np.float16), np.empty((n, k), np.float16))[0]
            found = re.findall(r"constexpr int ((?:TILE|CLUSTER)_[MN]) = (\d+);", step.source)
            sizes = {name: int(value) for name, value in found}
            assert sizes["TILE_M"] % (8 * sizes["CLUSTER_N"]) == 0, (m, n, k)
            assert sizes["TILE_N"] % (8 * sizes["CLUSTER_M"]) == 0, (m, n, k)


@pytest.mark.parametrize(
    ("m", "n", "k", "multicasts"),
    [(320, 3584, 18944, True), (450, 3584, 12288, True), (1024, 1024, 1024, False)],
)
def test_a_large_weight_is_multicast_and_a_short_product_is_not(m, n, k, multicasts):
    (step,) = hopper_steps("linear", (m, k), (n, k))
    assert (step.tile["cluster"] > 1) == multicasts


@pytest.mark.parametrize(("m", "n"), [(1, 14336), (16, 14336), (65, 18944), (40, 12288)])
def test_nearly_every_sm_reads_a_large_weight(m, n):
    (step,) = hopper_steps("linear", (m, 4096), (n, 4096))
    assert step.grid[0] >= 120


def test_a_long_routed_product_draws_its_tiles_from_a_counter():
    starts = np.zeros(33, np.int32)
    steps = hopper_steps("grouped_linear", (32768, 1024), (32, 1536, 1024), group_starts=starts)
    assert (steps[-1].kernel, steps[-1].tile["cluster"]) == ("wgmma", 1)


@pytest.mark.parametrize("strides", [(0, 2), (2, 0), (0, 0), (2, 2)], ids=str)
def test_an_expanded_operand_is_not_copied(strides):
    a = np.lib.stride_tricks.as_strided(np.zeros(2**19, np.float16), (2**18, 2**18), strides)
    with kiln.Context("sm_90") as context:
        steps = kiln.load("matmul", context=context).plan(a, np.zeros((2**18, 64), np.float16))
    assert steps[0].kernel in ("mma", "cores")
    assert all(step.grid[0] > 0 for step in steps)
