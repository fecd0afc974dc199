"""Convolutions against NumPy and PyTorch in float64, and the specs and calls refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kiln
from matmul.test_experts import normal, zeros

MANUAL = (Path(__file__).parents[3] / "docs" / "convolution.md").read_text()


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def under_tap(tap, extents, stride, dilation):
    """The places that one tap of a filter visits."""
    axes = zip(tap, extents, stride, dilation, strict=True)
    return (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))


def conv(x, weight, stride, padding, dilation, groups):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *padding])
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    extents = (x.shape[2:] - spans) // stride + 1
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    weight = weight.astype(float).reshape(groups, -1, *weight.shape[1:])
    out = sum(
        np.einsum(
            "ngc...,goc->ngo...", x[under_tap(tap, extents, stride, dilation)], weight[(..., *tap)]
        )
        for tap in np.ndindex(weight.shape[3:])
    )
    return out.reshape(len(x), -1, *extents)


def conv_transpose(x, weight, stride, padding, dilation, groups, output_padding):
    extents = np.array(x.shape[2:])
    full = (extents - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1 + output_padding
    out = np.zeros((len(x), groups, weight.shape[1], *full))
    x = x.astype(float).reshape(len(x), groups, -1, *extents)
    weight = weight.astype(float).reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(weight.shape[3:]):
        out[under_tap(tap, extents, stride, dilation)] += np.einsum(
            "ngc...,gco->ngo...", x, weight[(..., *tap)]
        )
    kept = (slice(before, n - after) for n, (before, after) in zip(full, padding, strict=True))
    return out.reshape(len(x), -1, *full)[(..., *kept)]


def random_call(seed, dtype, even=False):
    """Every third call is transposed, and every fourth depthwise."""
    rng = np.random.default_rng(seed)
    rank, transposed = rng.integers(1, 4), seed % 3 == 0
    sizes, stride, dilation = rng.integers(1, 4, (3, rank))
    padding = rng.integers(0, 3, (rank, 2))
    if even:
        padding[:, 1] = padding[:, 0]
    groups = int(rng.integers(1, 4))
    channels, outputs = (1, 1) if seed % 4 == 0 else rng.integers(1, 10, 2)
    fields = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        fields["output_padding"] = rng.integers(0, stride)
    extents = np.maximum((sizes - 1) * dilation + 1, 5) + rng.integers(0, 3, rank)
    shape = (groups * channels, outputs) if transposed else (groups * outputs, channels)
    x = normal(2, groups * channels, *extents, dtype=dtype)
    operands = {
        "x": channels_last(x) if seed % 2 else x,
        "weight": normal(*shape, *sizes, dtype=dtype),
        "bias": normal(groups * outputs, dtype=dtype),
    }
    fields = {key: value.tolist() for key, value in fields.items()} | {"groups": groups}
    return "conv_transpose" if transposed else "conv", fields, operands


def expected(name, fields, x, weight, bias):
    product = (conv if name == "conv" else conv_transpose)(x, weight, **fields)
    return product + bias.reshape(-1, *[1] * (x.ndim - 2))


@pytest.mark.parametrize("seed", range(12))
def test_random_calls_match_numpy(launch, seed):
    name, fields, operands = random_call(seed, np.float64)
    got = launch(kiln.load(name, **fields), **operands)
    assert_allclose(
        got, expected(name, fields, **operands), 1e-12, 1e-12, equal_nan=False, strict=True
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_calls_match_pytorch(torch, launch, seed):
    name, fields, operands = random_call(seed, np.float64, even=True)
    got = launch(kiln.load(name, **fields), **operands)
    peer = getattr(torch.nn.functional, f"{name}{got.ndim - 2}d")
    fields["padding"] = [before for before, _ in fields["padding"]]
    wanted = peer(*map(torch.from_numpy, operands.values()), **fields).numpy()
    assert_allclose(got, wanted, 1e-12, 1e-12, equal_nan=False, strict=True)


@pytest.mark.parametrize(("name", "size", "stride"), [("conv", 3, 1), ("conv_transpose", 4, 2)])
def test_tensor_cores_apply_a_bias_a_residual_and_relu(launch, name, size, stride):
    x, weight, bias = (
        channels_last(normal(2, 64, 8, 8)),
        normal(64, 64, size, size) / 16,
        normal(64),
    )
    fields = {"stride": [stride] * 2, "padding": [[1, 1]] * 2, "dilation": [1, 1], "groups": 1}
    fields |= {"output_padding": [0, 0]} if stride > 1 else {}
    product = expected(name, fields, x, weight, bias)
    skip = normal(*product.shape)
    op = kiln.load(name, **fields, inputs=[{"name": "skip"}], epilogue="relu(acc + skip)")
    got = launch(op, x=x, weight=weight, bias=bias, skip=skip)
    assert_allclose(got, np.maximum(product + skip, 0), 2e-3, 2e-3, equal_nan=False)


@pytest.mark.parametrize(
    ("extent", "size", "padding"), [(8, 3, (0, 1)), (7, 4, (1, 2)), (6, 1, (0, 0))]
)
def test_same_padding_puts_the_odd_element_after(launch, extent, size, padding):
    x, weight = normal(1, 2, extent, dtype=np.float64), normal(3, 2, size, dtype=np.float64)
    got = launch(kiln.load("conv", stride=2, padding="same"), x=x, weight=weight)
    assert got.shape == (1, 3, -(-extent // 2))
    assert_allclose(got, conv(x, weight, [2], [padding], [1], 1), 1e-12, 1e-12, equal_nan=False)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_the_output_has_the_memory_format_of_x(name):
    op, x, weight = kiln.load(name), zeros(2, 4, 5, 6), zeros(4, 4, 3, 3)
    assert op(x, weight).flags.c_contiguous
    assert np.moveaxis(op(channels_last(x), weight), 1, -1).flags.c_contiguous


def test_an_empty_batch_gives_an_empty_output(launch):
    got = launch(kiln.load("conv"), x=zeros(0, 2, 5, 5), weight=zeros(4, 2, 3, 3))
    assert got.shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("x", "weight", "stride", "layout", "kernel"),
    [
        ((32, 3, 224, 224), (64, 3, 7, 7), 2, np.asarray, "few_channels"),
        ((32, 16, 112, 112), (16, 16, 3, 3), 1, channels_last, "few_channels"),
        ((1, 16, 28, 28), (256, 16, 3, 3), 1, channels_last, "wgmma"),
        ((8, 8, 64, 64), (1024, 8, 8, 8), 8, np.asarray, "wgmma"),
        ((4, 12, 64, 64), (1280, 12, 2, 2), 2, np.asarray, "wgmma"),
    ],
)
def test_few_channels_leaves_many_filters_to_a_product(x, weight, stride, layout, kernel):
    with kiln.Context("sm_90") as context:
        op = kiln.load("conv", context=context, stride=stride)
        assert op.plan(layout(zeros(*x)), layout(zeros(*weight)))[-1].kernel == kernel


@pytest.mark.parametrize(("width", "planes"), [(26, 1), (24, 0)])
def test_few_channels_stores_a_plane_in_vectors_that_fit_its_rows(launch, width, planes):
    x, weight = normal(2, 3, 10, width), normal(20, 3, 3, 3)
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("conv", context=context).plan(x, weight)
    assert f"OUT_IN_PLANES = {planes}" in step.source
    expected = conv(x, weight, np.ones(2, int), [(0, 0)] * 2, np.ones(2, int), 1)
    assert_allclose(launch(kiln.load("conv"), x=x, weight=weight), expected, 2e-3, 2e-3)


def test_a_filter_as_large_as_its_stride_is_stored_in_vectors(launch):
    fields = {"stride": 2, "tile": {"kernel": "wgmma"}}
    x, weight = channels_last(normal(3, 64, 7, 9)), channels_last(normal(64, 72, 2, 2))
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("conv_transpose", context=context, **fields).plan(x, weight)
    assert "VECTORS_OUT = 1" in step.source
    expected = conv_transpose(x, weight, [2, 2], [(0, 0)] * 2, np.ones(2, int), 1, 0)
    assert_allclose(
        launch(kiln.load("conv_transpose", **fields), x=x, weight=weight), expected, 2e-3, 2e-3
    )


@pytest.mark.parametrize(("channels", "extent"), [(20, 7), (48, 8)])
def test_an_invariant_sample_has_the_same_bits_in_any_batch(launch, channels, extent):
    op = kiln.load("conv", padding=1, batch_invariant=True)
    x, weight = normal(9, channels, extent, extent), normal(24, channels, 3, 3)
    whole = launch(op, x=x, weight=weight)
    assert np.array_equal(launch(op, x=x[4:5], weight=weight), whole[4:5])
    assert np.array_equal(launch(op, x=channels_last(x)[::-1], weight=weight), whole[::-1])


@pytest.mark.parametrize(
    ("name", "fields", "x", "weight", "words"),
    [
        ("conv", {"groups": 2}, (1, 5, 8), (4, 2, 3), '"x" .* 5 channels do not divide into 2'),
        ("conv", {"groups": 2}, (1, 4, 8), (3, 2, 3), '"weight" .* 3 channels do not divide'),
        ("conv", {}, (1, 4, 8), (3, 2, 3), r"want a weight of \[out, channels / groups"),
        ("conv", {"dilation": 4}, (1, 2, 8), (3, 2, 3), "axis 2 the window spans 9, .* only 8"),
        ("conv", {"stride": [1, 1]}, (1, 2, 8), (3, 2, 3), '"stride" is a list of 2'),
        ("conv", {}, (2, 8), (3, 8), "one to three spatial axes"),
        ("conv", {}, (1, 2, 8), (3, 2, 3, 3), "as many axes"),
        ("conv", {}, (1, 2, 8), (3, 2, 0), 'axis 2 of "weight" is empty'),
        ("conv_transpose", {}, (1, 2, 8), (3, 2, 3), r"want a weight of \[channels, out"),
        ("conv_transpose", {"output_padding": 1}, (1, 2, 8), (2, 2, 3), '"output_padding" is 1'),
        ("conv_transpose", {"padding": 5}, (1, 2, 8), (2, 2, 3), '"padding" leaves no output'),
    ],
)
def test_bad_calls_are_refused(fails, name, fields, x, weight, words):
    with fails(words):
        kiln.load(name, **fields)(zeros(*x), zeros(*weight))


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("conv", {"stride": 0}, "stride"),
        ("conv", {"dilation": [1, 0]}, "from 1"),
        ("conv", {"padding": -1}, "padding"),
        ("conv", {"padding": [[1, 2, 3]]}, r"\[before, after\]"),
        ("conv", {"stride": [1] * 4}, "one to three axes"),
        ("conv", {"stride": [1, 1], "padding": [1]}, '"padding" is a list of 1'),
        ("conv", {"output_padding": 1}, 'takes no "output_padding"'),
        ("conv", {"gated": True}, 'takes no "gated"'),
        ("conv_transpose", {"padding": "same"}, 'takes no "same" padding'),
        ("linear", {"stride": 2}, 'linear takes no "stride"'),
    ],
)
def test_bad_specs_are_refused(fails, name, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load(name, **fields)


def test_the_manuals_causal_filter_sees_no_later_input():
    scope = {"kiln": kiln, "x": normal(2, 4096, 9), "weight": normal(4096, 1, 4)}
    exec(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[-1], scope)
    product = conv(scope["x"], scope["weight"], [1], [(3, 0)], [1], 4096)
    assert_allclose(scope["y"], product / (1 + np.exp(-product)), 2e-3, 2e-3, equal_nan=False)
