"""Routed and gated products against NumPy in float64, and the specs and calls refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln
from matmul.test_quantized import RECIPES, dequantized, made_up, wide

MANUAL = (Path(__file__).parents[3] / "docs" / "experts.md").read_text()


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def swiglu(product):
    gate, acc = np.split(product, 2, -1)
    return gate / (1 + np.exp(-gate)) * acc


def routed(x, weight, ids, bias=0):
    """x broadcasts to the ids, and -1 gives zeros."""
    bias = np.broadcast_to(bias, weight.shape[:2])
    product = (wide(weight)[ids] @ wide(x)[..., None])[..., 0] + bias[ids]
    return np.where(ids[..., None] < 0, 0, product)


def assert_close(got, expected):
    assert got.shape == expected.shape
    assert_allclose(wide(got), expected, 2e-3, 2e-3, equal_nan=False)


@pytest.mark.parametrize(
    "starts", [[0, 70, 70, 75, 150], [0, 0, 150, 150, 150], [9, 10, 11, 12, 140]], ids=str
)
def test_each_group_meets_its_weight(launch, starts):
    x, weight, bias = normal(150, 64), normal(4, 72, 64), normal(4, 72)
    ids = np.repeat([-1, 0, 1, 2, 3, -1], np.diff([0, *starts, 150]))
    op = kiln.load("grouped_linear")
    out = launch(op, x=x, weight=weight, group_starts=np.int32(starts), bias=bias)
    assert_close(out, routed(x, weight, ids, bias))


@pytest.mark.parametrize(("tokens", "slots"), [(2, 1), (50, 1), (50, 3)])
@pytest.mark.parametrize(("low", "high", "dtype"), [(-1, 5, np.int64), (3, 4, np.int32)])
def test_each_id_meets_its_expert(launch, tokens, slots, low, high, dtype):
    ids = np.random.default_rng(tokens).integers(low, high, (tokens, 3)).astype(dtype)
    x, weight, bias = normal(tokens, slots, 64) / 4, normal(5, 80, 64), normal(5, 80)
    op = kiln.load("moe_linear", gated=True)
    out = launch(op, x=x, weight=weight, expert_ids=ids, bias=bias)
    assert_close(out, swiglu(routed(x, weight, ids, bias)))


@pytest.mark.parametrize("rows", [3, 70])
def test_a_gated_linear_has_its_gate_first(launch, rows):
    x, weight, bias, skip = normal(rows, 64) / 4, normal(74, 64), normal(74), normal(rows, 37)
    op = kiln.load(
        "linear", gated=True, inputs=[{"name": "skip"}], epilogue="gate - 2 * acc + skip"
    )
    gate, acc = np.split(wide(x) @ wide(weight).T + bias, 2, -1)
    assert_close(launch(op, x=x, weight=weight, bias=bias, skip=skip), gate - 2 * acc + skip)


@pytest.mark.parametrize("recipe", ["fp8 in blocks", "int8", "GPTQ, AWQ", "NVFP4"])
def test_experts_may_be_quantised(launch, recipe):
    of_x, of_weight, dtype = RECIPES[recipe]
    random = np.random.default_rng(0)
    operands = made_up(random, "x", of_x, (30, 1, 160), dtype)
    operands |= made_up(random, "weight", of_weight, (3, 2 * 80, 160), dtype)
    if "weight_global_scale" in operands:
        operands["weight_global_scale"] = np.float32([0.5, 1, 3])[:, None, None]
    x, weight = dequantized("x", of_x, operands), dequantized("weight", of_weight, operands)
    ids = random.integers(-1, 3, (30, 2))
    fields = {"quantized": {"x": of_x, "weight": of_weight}, "out_dtype": "f32"}
    op = kiln.load("moe_linear", gated=True, epilogue="gate - 2 * acc", **fields)
    gate, acc = np.split(routed(x, weight, ids), 2, -1)
    gate_size, acc_size = np.split(routed(abs(x), abs(weight), ids), 2, -1)
    error = abs(launch(op, expert_ids=ids, **operands) - (gate - 2 * acc))
    assert (error <= 2**-10 * (gate_size + 2 * acc_size)).all()


@pytest.mark.parametrize(
    ("starts", "expected"), [([0, 2, 2, 3], [8, 8, 8, 0]), ([0, 0, 0, 0], [0, 0, 0, 0])]
)
def test_an_empty_expert_has_no_effect(launch, starts, expected):
    weight = np.ones((3, 1, 8), np.float16)
    weight[1] = np.nan
    op, x = kiln.load("grouped_linear"), np.ones((4, 8), np.float16)
    out = launch(op, x=x, weight=weight, group_starts=np.int32(starts))
    assert out.ravel().tolist() == expected


@pytest.mark.parametrize("bad", [-2, 3, 2**32, -(2**63)])
def test_a_bad_id_is_reported_and_spoils_no_other_row(launch, reports, bad):
    x, weight = np.ones((2, 1, 8), np.float16), np.ones((3, 1, 8), np.float16)
    ids = np.int64([[0, bad], [-1, 2]])
    out = launch(kiln.load("moe_linear"), x=x, weight=weight, expert_ids=ids)
    assert out.ravel().tolist() == [8, 0, 0, 8]
    reports(f"the expert id {bad} is neither -1 nor one of 3 experts")


@pytest.mark.parametrize(
    ("starts", "bad"), [([0, 3, 2, 4], 2), ([0, 1, 2, 5], 5), ([-1, 1, 2, 4], -1)], ids=str
)
def test_bad_starts_are_reported_and_give_zeros(launch, reports, starts, bad):
    x, weight = np.ones((4, 8), np.float16), np.ones((3, 1, 8), np.float16)
    op, out = kiln.load("grouped_linear"), np.ones((4, 1), np.float16)
    assert not launch(op, x=x, weight=weight, group_starts=np.int32(starts), out=out).any()
    reports(f"the start {bad} is less than the one before it, or outside 0 to 4")


def test_a_token_has_the_same_bits_in_any_batch(launch):
    op = kiln.load("moe_linear", gated=True, out_dtype="f32", batch_invariant=True)
    x, weight = normal(90, 1, 512) / 16, normal(3, 80, 512)
    ids = np.random.default_rng(0).integers(3, size=(90, 2))
    whole = launch(op, x=x, weight=weight, expert_ids=ids)
    assert np.isfinite(whole).all()
    for cut in slice(3, 4), slice(5, 25):
        assert_array_equal(launch(op, x=x[cut], weight=weight, expert_ids=ids[cut]), whole[cut])


def manuals_layer():
    names = {"kiln": kiln}
    exec(re.search(r"```python\n(SOFTMAX.*?)```", MANUAL, re.DOTALL)[1], names)
    return names["expert_layer"], names["SOFTMAX"]


@pytest.mark.parametrize("squash", ["softmax", "sigmoid"])
@pytest.mark.parametrize("renormalised", [False, True])
def test_the_manuals_layer(squash, renormalised):
    layer, softmax = manuals_layer()
    x, logits = normal(9, 32) / 4, normal(9, 6, dtype=np.float32)
    gate_up, down = normal(6, 48, 32), normal(6, 32, 24) / 8
    if squash == "sigmoid":
        shares = "sigmoid(x) / row_sum(sigmoid(x))" if renormalised else "sigmoid(x)"
        given, weights = logits, 1 / (1 + np.exp(-wide(logits)))
    else:
        shares, given = (softmax, logits) if renormalised else ("x", kiln.load("softmax")(logits))
        weights = np.exp(wide(logits)) / np.exp(wide(logits)).sum(1, keepdims=True)
    assert shares == softmax or f"| `{shares}` |" in MANUAL
    ids = np.argsort(-logits)[:, :2]
    weights = np.take_along_axis(weights, ids, 1)
    weights /= weights.sum(1, keepdims=True) if renormalised else 1
    each = routed(swiglu(routed(x[:, None], gate_up, ids)), down, ids)
    assert_close(layer(x, given, gate_up, down, 2, shares), (each * weights[..., None]).sum(1))


def test_routing_weights_with_and_without_renormalising():
    layer, softmax = manuals_layer()
    logits = np.log(np.float32([[1, 3, 4]]))
    x, gate_up = np.float32([[1, 0, 0]]), zeros(3, 2, 3, dtype=np.float32)
    gate_up[:, :, 0] = [32, 1 / 32]  # each expert's hidden value is 1
    down = np.eye(3, dtype=np.float32)[..., None]
    plain = layer(x, kiln.load("softmax")(logits), gate_up, down, 2, "x")
    assert plain[0] == pytest.approx([0, 0.375, 0.5], 1e-5)
    assert layer(x, logits, gate_up, down, 2, softmax)[0] == pytest.approx([0, 3 / 7, 4 / 7], 1e-5)


def test_the_manuals_spec_keeps_a_gpus_own_experts():
    op = kiln.load(json.loads(re.search(r"```json\n(.*?)```", MANUAL, re.DOTALL)[1]))
    assert op(np.arange(6), first=2, count=3).tolist() == [-1, -1, 0, 1, 2, -1]


@pytest.mark.gpu
def test_a_graph_follows_the_routing(torch):
    x, weight = normal(300, 1, 256) / 8, normal(16, 256, 256)
    held = [torch.from_numpy(each).cuda() for each in (x, weight, zeros(300, 2, dtype=np.int64))]
    op, graph = kiln.load("moe_linear", gated=True), torch.cuda.CUDAGraph()
    op.prepare(*held)
    with torch.cuda.graph(graph):
        out = op(*held)
    for low, high in (0, 16), (5, 6), (-1, 0), (-1, 3):
        ids = np.random.default_rng(high).integers(low, high, (300, 2))
        held[2].copy_(torch.from_numpy(ids))
        graph.replay()
        assert_close(out.cpu().numpy(), swiglu(routed(x, weight, ids)))


@pytest.mark.parametrize(
    ("arch", "rows", "kernels"),
    [
        ("sm_90", 8, ["few_rows"]),
        ("sm_90", 256, ["route", "wgmma"]),
        ("sm_80", 256, ["route", "few_rows"]),
        ("sm_90", 32768, ["route", "wgmma"]),
        ("sm_80", 32768, ["route", "mma"]),
    ],
)
def test_the_rows_of_a_group_choose_the_kernel(arch, rows, kernels):
    with kiln.Context(arch) as context:
        steps = kiln.load("moe_linear", context=context).plan(
            zeros(rows // 8, 1, 256), zeros(128, 256, 256), zeros(rows // 8, 8, dtype=np.int32)
        )
    assert [step.kernel for step in steps] == kernels


@pytest.mark.parametrize(
    ("name", "x", "weight", "routing", "words"),
    [
        ("grouped_linear", (4, 8), (3, 2, 8), (3,), r'"group_starts": got shape \[3\], want \[4\]'),
        ("grouped_linear", (4, 8), (2, 8), (3,), r'"weight": .* want \[groups, n, k\]'),
        ("grouped_linear", (1, 4, 8), (3, 2, 8), (4,), r'"x": .* want \[rows, k\]'),
        ("grouped_linear", (4, 8), (3, 2, 9), (4,), "want the same k"),
        (
            "moe_linear",
            (4, 8),
            (3, 2, 8),
            (4, 4),
            r"want \[tokens, 1 or top, k\] and \[tokens, top\]",
        ),
        ("moe_linear", (4, 2, 8), (3, 2, 8), (4, 1), r"want \[tokens, 1 or top, k\]"),
        ("moe_linear", (4, 1, 8), (3, 5, 8), (4, 2), "want an even count of rows"),
    ],
)
def test_shapes_that_do_not_route_are_refused(fails, name, x, weight, routing, words):
    with fails(words):
        kiln.load(name, gated=True)(zeros(*x), zeros(*weight), zeros(*routing, dtype=np.int32))


def test_a_bias_has_a_row_for_each_expert(fails):
    ids = zeros(4, 2, dtype=np.int32)
    with fails(r'"bias".*\[3, 6\]'):
        kiln.load("moe_linear", gated=True)(zeros(4, 1, 8), zeros(3, 6, 8), ids, zeros(3))


@pytest.mark.parametrize(
    ("experts", "tokens", "words"),
    [(65537, 1, "65536 matrices"), (1, 2**30 + 1, "1073741824 rows")],
)
def test_a_call_past_the_limits_is_refused(fails, experts, tokens, words):
    ids = np.broadcast_to(np.int32(0), (tokens, 1))
    with fails(words, kiln.Status.UNSUPPORTED):
        kiln.load("moe_linear")(zeros(1, 1, 1), zeros(experts, 1, 1), ids)


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("matmul", {"gated": True}, "no gated form"),
        ("linear", {"epilogue": "gate * acc"}, 'unknown name "gate"'),
        ("linear", {"gated": True, "inputs": [{"name": "gate"}]}, "it is the product"),
        ("linear", {"gated": True, "tiled": {"x": [[2, 2]]}}, "gated product takes no tiled"),
        ("moe_linear", {"tiled": {"weight": [[2, 2]]}}, "routed product takes no tiled"),
        ("moe_linear", {"quantized": {"x": {"format": "i8", "block": [2, 0]}}}, "a row at a time"),
        ("moe_linear", {"inputs": [{"name": f"x{i}"} for i in range(8)]}, "limit of 7 inputs"),
    ],
)
def test_a_bad_field_is_refused(fails, name, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(name, **fields)
