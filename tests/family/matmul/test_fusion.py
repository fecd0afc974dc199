"""The norm before a product and the rotary embedding after it, against NumPy in float64, and the
specs and calls refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
from matmul.test_experts import assert_close, normal, routed, swiglu, zeros
from matmul.test_quantized import wide

MANUAL = (Path(__file__).parents[3] / "docs" / "fusion.md").read_text()


def rms_norm(x, weight, eps):
    return wide(x) / np.sqrt((wide(x) ** 2).mean(-1, keepdims=True) + eps) * wide(weight)


@pytest.mark.parametrize("rows", [1, 3, 70])
def test_x_is_normalised_and_rounded_first(launch, rows):
    x, weight, norm = normal(rows, 96) * 300, normal(40, 96) / 8, normal(96)
    out = launch(kiln.load("linear", norm="rms"), x=x, weight=weight, norm_weight=norm, eps=1e4)
    assert_close(out, wide(np.float16(rms_norm(x, norm, 1e4))) @ wide(weight).T)


@pytest.mark.parametrize("tokens", [1, 40])
def test_experts_share_a_tokens_norm(launch, tokens):
    x, weight, norm = normal(tokens, 1, 64), normal(9, 48, 64) / 8, normal(64)
    ids = np.random.default_rng(tokens).integers(-1, 9, (tokens, 4))
    op = kiln.load("moe_linear", norm="rms", gated=True)
    out = launch(op, x=x, weight=weight, expert_ids=ids, norm_weight=norm)
    assert_close(out, swiglu(routed(np.float16(rms_norm(x, norm, 1e-5)), weight, ids)))


def qkv_operands(rows, heads=3, kv_heads=2, size=8):
    angles = normal(rows, size // 2, dtype=np.float32)
    slots = np.random.default_rng(rows).permutation(60)[:rows]
    slots[1::5] = -1
    return {
        "x": normal(rows, 64) / 8,
        "weight": normal((heads + 2 * kv_heads) * size, 64),
        "bias": normal((heads + 2 * kv_heads) * size) / 4,
        "cos": np.cos(angles),
        "sin": np.sin(angles),
        "slots": slots,
        "cache": normal(15, 4, 2, kv_heads, size),
    }


@pytest.mark.parametrize("head_norm", ["none", "rms"])
@pytest.mark.parametrize("rows", [2, 50])
def test_queries_and_keys_turn_and_the_cache_gets_keys_and_values(launch, rows, head_norm):
    given = qkv_operands(rows)
    product = wide(given["x"]) @ wide(given["weight"]).T + given["bias"]
    heads = wide(np.float16(product)).reshape(rows, 7, 8)
    if head_norm == "rms":
        given["head_norm_weight"] = normal(5, 8) / 2
        heads[:, :5] = rms_norm(heads[:, :5], given["head_norm_weight"], 1e-5)
    turned = (heads[:, :5, :4] + 1j * heads[:, :5, 4:]) * (given["cos"] + 1j * given["sin"])[
        :, None
    ]
    heads[:, :5] = np.concatenate([turned.real, turned.imag], 2)
    expected, kept = given["cache"].reshape(60, 32).copy(), given["slots"] >= 0

    out, cache = launch(kiln.load("linear", qkv=True, head_norm=head_norm), **given)
    assert_close(out, heads.reshape(rows, -1))
    expected[given["slots"][kept]] = out[kept, 24:]
    assert_array_equal(cache.reshape(60, 32), expected)


@pytest.mark.parametrize(("rows", "slot"), [(1, 60), (1, -2), (20, 2**32)])
def test_a_bad_slot_is_reported_and_writes_nothing(launch, reports, rows, slot):
    given = qkv_operands(rows) | {"slots": np.full(rows, slot)}
    before = given["cache"].copy()
    assert_array_equal(launch(kiln.load("linear", qkv=True), **given)[1], before)
    reports(str(slot))


def test_the_manuals_example_prints_what_it_says(capsys):
    code = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*  # (.*)", code)


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("matmul", {"norm": "rms"}, '"norm" needs the op linear'),
        ("conv", {"norm": "rms"}, '"norm" needs the op linear'),
        ("linear", {"norm": "layer"}, "rms"),
        ("linear", {"norm": "rms", "quantized": {"x": {"format": "i8"}}}, "not quantised"),
        ("linear", {"norm": "rms", "tiled": {"x": [[8, 8]]}}, "not tiled"),
        ("linear", {"head_norm": "rms"}, '"head_norm" needs "qkv"'),
        ("moe_linear", {"qkv": True}, '"qkv" needs the op linear'),
        ("linear", {"qkv": True, "gated": True}, "not gated"),
        ("linear", {"qkv": True, "out_dtype": "f32"}, 'no "out_dtype"'),
    ],
)
def test_a_spec_that_cannot_fuse_is_refused(fails, name, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(name, **fields)


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("cache", (15, 4, 4, 8), r"want \[pages, page_size, 2, kv_heads, d\]"),
        ("cache", (15, 4, 2, 2, 7), "with d even"),
        ("cache", (15, 4, 2, 2, 0), "and not 0"),
        ("cache", (15, 4, 2, 4, 8), r'"weight" has 56 rows .* \(heads \+ 2 \* kv_heads\) \* d'),
        ("cache", (15, 4, 2, 2, 6), '"weight" has 56 rows'),
        ("cos", (3, 8), r'"cos".*\[3, 4\]'),
        ("sin", (2, 4), r'"sin".*\[3, 4\]'),
        ("slots", (1,), r'"slots": got shape \[1\], want \[3\]'),
        ("norm_weight", (63,), r'"norm_weight".*\[64\]'),
        ("head_norm_weight", (7, 8), r'"head_norm_weight".*\[5, 8\]'),
    ],
)
def test_shapes_that_do_not_fit_are_refused(fails, name, shape, words):
    given = qkv_operands(3) | {"norm_weight": zeros(64), "head_norm_weight": zeros(8)}
    given[name] = zeros(*shape, dtype=given[name].dtype)
    with fails(words):
        kiln.load("linear", norm="rms", qkv=True, head_norm="rms")(given)
