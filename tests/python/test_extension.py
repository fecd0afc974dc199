"""The compiled extension: which calls it takes, and that it leaves nothing behind."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln
from kiln import _extension

X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(params=[None, "recent_torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def array(request):
    return request.getfixturevalue(request.param).asarray if request.param else np.asarray


PLAIN = {
    "allocated": lambda new: ("sub", (new(X), new(X[0])), {}),
    "strided": lambda new: ("sub", (new(X).T[1:], new(X)[:, 0]), {"out": None}),
    "given": lambda new: ("abs", (), {"x": new(-X), "out": new(X + 1)}),
    "scalars": lambda new: ("clamp", (new(X),), {"min": True, "max": 7.5}),
    "a number": lambda new: ("sub", (3, new(X)), {}),
    "several outputs": lambda new: ("sort", (new(-X),), {}),
    "an optional output": lambda new: ("softmax", (new(X), new(X > 9)), {"lse": new(X[:, 0] + 0)}),
    "in place": lambda new: ("scatter_rows", (new(np.int32([1])), new(X[:1]), new(X + 1)), {}),
    "a workspace": lambda new: ("abs", (new(X),), {"workspace": new(np.zeros(16, np.uint8))}),
}


def plain_call(op, inputs, operands):
    return _extension.extension().launch(op._launcher, op, inputs, operands, None)


def as_lists(result):
    return [each.tolist() for each in result] if isinstance(result, tuple) else result.tolist()


@pytest.mark.parametrize("kind", PLAIN)
def test_a_plain_call_is_taken_and_gives_what_python_would(array, monkeypatch, kind):
    name, inputs, operands = PLAIN[kind](array)
    op = kiln.load(name)
    result = plain_call(op, inputs, operands)
    assert result is not None
    monkeypatch.setattr(op, "_launch_plain", lambda *_: None)
    _, inputs, operands = PLAIN[kind](array)
    expected = op(*inputs, **operands)
    assert (type(result), as_lists(result)) == (type(expected), as_lists(expected))


def test_a_plain_call_on_tensors_runs_no_python_but_the_call_itself(recent_torch, device):
    torch = recent_torch
    norm, x = kiln.load("rms_norm"), torch.ones(4, 8, device=device)
    weight, called = torch.nn.Parameter(x[0]), []
    with torch.no_grad():
        norm(x, weight, eps=0.5)
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
        try:
            norm(x, weight, eps=0.5)
        finally:
            sys.setprofile(None)
    assert [code.co_name for code in called] == ["__call__", "is_dynamo_compiling"]


@pytest.mark.parametrize("kind", [*PLAIN, "refused"])
def test_calls_keep_no_references_and_no_memory(array, kind):
    refused = lambda new: ("rms_norm", (new(X), new(X[0])), {"eps": new(X)})  # noqa: E731
    name, inputs, operands = PLAIN.get(kind, refused)(array)
    op, held = kiln.load(name), [each for each in (*inputs, *operands.values()) if each is not None]
    held = [each for each in held if hasattr(each, "shape")]
    plain_call(op, inputs, operands)
    before = [sys.getrefcount(each) for each in held]
    tracemalloc.start()
    for _ in range(1000):
        plain_call(op, inputs, operands)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [sys.getrefcount(each) for each in held] == before
    assert grown < 8000


def test_an_output_has_its_own_calls_layout_whatever_calls_came_before():
    """There are more calls than layouts are kept, and some differ only in strides or a scalar."""
    pool = kiln.load("max_pool", kernel_size=1)
    for _ in range(2):
        for width in range(2, 100):
            first = np.zeros((2, 3, 4, width), np.float32)
            last = np.zeros((2, 4, width, 3), np.float32).transpose(0, 3, 1, 2)
            for x in first, last, first.astype(np.float16):
                out = plain_call(pool, (x,), {})
                assert (out.shape, out.strides, out.dtype) == (x.shape, x.strides, x.dtype)
    for k in 1, 2, 3, 2:
        assert plain_call(kiln.load("top_k", k=k), (X,), {})[0].shape == (4, k)
    pad = kiln.load("pad")
    for before in 1, 2, 1:
        assert plain_call(pad, (X,), {"left": before}).shape == (4, 6 + before)


def test_an_op_follows_a_default_context_that_was_closed():
    add = kiln.load("add")
    for _ in range(3):
        assert_array_equal(plain_call(add, (X, X), {}), 2 * X)
        kiln.default_context("cpu").close()
