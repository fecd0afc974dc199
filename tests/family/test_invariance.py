"""With batch_invariant, kernels give a row the same bits alone and anywhere in any batch."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kiln
from attention.batches import BF16, E4M3, Batch


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def rows_differ(launch, op, batched, cuts, **shared):
    """Whether any cut of the batch, copied to memory of its own, gets other bits."""

    def result(cut):
        written = launch(op, **{name: x[cut].copy() for name, x in batched.items()}, **shared)
        return written[0] if isinstance(written, tuple) else written

    whole = result(slice(None))
    assert np.isfinite(whole.astype(np.float32)).all()
    return any(result(cut).tobytes() != whole[cut].tobytes() for cut in cuts)


def weights_of(op, length):
    names = {"weight", "bias"} & set(op.inputs)
    return {name: normal(length, dtype=np.float32) for name in names}


@pytest.fixture
def large(device):
    """What sizes are multiplied by: the emulator is slow."""
    return 8 if device == "cuda" else 1


CUTS = [slice(3, 4), slice(5, 25)]


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_linear(launch, large, dtype, invariant):
    op = kiln.load("linear", out_dtype="f32", batch_invariant=invariant)
    x, weight = normal(70 * large, 1024, dtype=dtype), normal(72 * large, 1024, dtype=dtype)
    assert rows_differ(launch, op, {"x": x}, CUTS, weight=weight) != invariant


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (None, {"format": "u4", "block": [1, 256], "zero": 7.5}),
        ({"format": "f8_e4m3", "block": [1, 128]}, {"format": "f8_e4m3", "block": [128, 128]}),
        ({"format": "i8", "block": [1, 0]}, {"format": "i8", "block": [1, 0]}),
    ],
    ids=["u4", "fp8", "i8"],
)
def test_quantized_linear(launch, large, left, right):
    def factor(name, fields, rows, k=512):
        if not fields:
            return {name: normal(rows, k, dtype=BF16)}
        codes = {
            "u4": (50 * normal(rows, k // 2)).astype(np.int32).astype(np.uint8),
            "i8": (20 * normal(rows, k)).astype(np.int8),
            "f8_e4m3": normal(rows, k, dtype=E4M3),
        }
        down, along = fields["block"]
        return {
            name: codes[fields["format"]],
            f"{name}_scale": normal(rows // down, k // (along or k), dtype=np.float32),
        }

    op = kiln.load(
        "linear", out_dtype="f32", batch_invariant=True, quantized={"x": left, "weight": right}
    )
    assert not rows_differ(
        launch, op, factor("x", left, 70 * large), CUTS, **factor("weight", right, 128 * large)
    )


@pytest.mark.parametrize(
    ("dtype", "group", "zero", "fields"),
    [
        (BF16, 128, 8, {}),
        (np.float16, 256, True, {"gated": True, "constant_weight": True}),
        (BF16, 128, True, {"norm": "rms"}),
    ],
)
def test_gemv_gives_one_row_of_u4_the_bits_of_wgmma(launch, large, dtype, group, zero, fields):
    rows, k = 22 * large**2, 2304 * (1 + large // 4)
    quantized = {"weight": {"format": "u4", "block": [1, group], "zero": zero}}
    op = kiln.load("linear", out_dtype="f32", batch_invariant=True, quantized=quantized, **fields)
    shared = {
        "weight": (50 * normal(rows, k // 2)).astype(np.int32).astype(np.uint8),
        "weight_scale": normal(rows, k // group, dtype=np.float32),
        "bias": normal(rows, dtype=dtype),
    }
    if zero is True:
        shared["weight_zero"] = (8 + 4 * normal(rows, k // group)).round().astype(np.float32)
        shared["weight_zero"][::5, ::3] += 0.3
    if "norm" in fields:
        shared["norm_weight"] = normal(k, dtype=dtype)
    # Unlike sizes make the tensor cores round.
    x = (normal(5 * large, k) * np.exp(2 * normal(5 * large, k)).clip(max=1000)).astype(dtype)
    assert not rows_differ(launch, op, {"x": x}, [slice(0, 1), slice(3, 4)], **shared)


@pytest.mark.parametrize(
    ("name", "length", "rows"),
    [
        ("sum", 2**15, 16),
        ("sum", 1001, 40),
        ("cumsum", 5001, 30),
        ("softmax", 333, 40),
        ("rms_norm", 1024, 1200),
        ("layer_norm", 333, 40),
    ],
)
def test_rows(launch, large, name, length, rows):
    length *= 4 * large if name == "sum" and rows == 16 else 1
    op, x = kiln.load(name, batch_invariant=True), normal(rows * large, length, dtype=np.float32)
    assert not rows_differ(launch, op, {"x": x}, CUTS, **weights_of(op, length))


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["channels first", "channels last"])
def test_group_norm(launch, axes, invariant):
    op = kiln.load("group_norm", batch_invariant=invariant)
    stored = normal(*np.take((600, 8, 128), axes), dtype=np.float32)
    alone, whole = (launch(op, x=each.transpose(axes)) for each in (stored[3:5].copy(), stored))
    assert (alone.tobytes() == whole[3:5].tobytes()) == invariant


def test_a_row_off_alignment_differs_by_default(launch):
    assert rows_differ(launch, kiln.load("sum"), {"x": normal(40, 1001, dtype=np.float32)}, CUTS)


@pytest.mark.parametrize(
    ("name", "length"),
    [("sum", 1024), ("sum", 40), ("sum", 20000), ("softmax", 1400), ("layer_norm", 333)],
)
def test_the_layout_of_a_batch_changes_no_row(launch, name, length):
    op, x = kiln.load(name, batch_invariant=True), normal(41, length + 3, dtype=np.float32)[:, 3:]
    shared = weights_of(op, length)
    results = [launch(op, x=each, **shared) for each in (x, x.copy(), x.T.copy().T)]
    assert len({each.tobytes() for each in results}) == 1


def test_a_row_of_several_axes(launch):
    op, x = kiln.load("sum", batch_invariant=True, axes=[0, 2]), normal(8, 40, 49, dtype=np.float32)
    alone = [launch(op, x=x[:, row : row + 1].copy()) for row in range(4)]
    assert np.concatenate(alone).tobytes() == launch(op, x=x)[:4].tobytes()


def in_chunks(launch, op, whole, ends, page_size):
    """Each call has a chunk of the prompt's queries, behind another sequence."""
    results = []
    for start, end in itertools.pairwise(ends):
        other = (1 + start % 3, 5 + end % 40)
        batch = Batch(
            end,
            [other, (end - start, end)],
            (4, 1),
            whole.q.shape[2],
            whole.v[0].shape[2],
            whole.q.dtype,
        )
        batch.q[other[0] :], batch.k[1], batch.v[1] = (
            whole.q[start:end],
            whole.k[0][:end],
            whole.v[0][:end],
        )
        out, lse = launch(op, **batch.paged(page_size), lse=np.zeros(batch.q.shape[:2], np.float32))
        results += [row.tobytes() + total.tobytes() for row, total in zip(out, lse, strict=True)][
            other[0] :
        ]
    return results


@pytest.mark.parametrize(
    ("dtype", "d", "window", "invariant"),
    [
        (BF16, 64, None, False),
        (BF16, 64, None, True),
        (BF16, 64, 50, True),
        (np.float32, 32, 50, True),
        (BF16, (64, 192), None, True),
        (BF16, 320, None, True),
    ],
)
def test_a_prompt_cut_into_chunks(launch, large, dtype, d, window, invariant):
    length = 150 * large
    whole = Batch(0, [(length, length)], (4, 1), *np.broadcast_to(d, 2), dtype=dtype)
    op = kiln.load("paged_attention", window=window, batch_invariant=invariant)
    cut = in_chunks(launch, op, whole, [0, 37, 38, 129, length - 2, length - 1, length], 7)
    assert (cut == in_chunks(launch, op, whole, [0, length], 16)) == invariant


@pytest.mark.parametrize(("window", "fp8"), [(None, False), (2100, True)])
def test_a_long_sequence_has_the_same_bits_whether_its_keys_are_split_or_not(launch, window, fp8):
    """Hopper splits them for a few queries, and not for a full tile of rows."""
    whole = Batch(1, [(16, 4100)], (4, 1), dtype=BF16, codes=E4M3 if fp8 else None)
    quantized = {name: {"format": "f8_e4m3"} for name in "kv" if fp8}
    op = kiln.load("paged_attention", window=window, batch_invariant=True, quantized=quantized)
    operands = whole.paged(16) | {f"{name}_scale": np.ones(1, np.float32) for name in quantized}

    def attend(first, end):
        own = {"q_starts": np.int32([0, end - first]), "kv_lengths": np.int32([4084 + end])}
        lse = np.zeros((end - first, 4), np.float32)
        return launch(op, **operands | own | {"q": whole.q[first:end], "lse": lse})

    together = attend(0, 16)
    exact = whole.exact(window=window)
    assert_allclose(together[0].astype(float), exact[0], 8e-3, 1e-3, equal_nan=False)
    assert_allclose(together[1], exact[1], 2e-5, 2e-5, equal_nan=False)
    for first, end in (0, 1), (10, 14):  # the second crosses the edge of a chunk
        for part, expected in zip(attend(first, end), together, strict=True):
            assert part.tobytes() == expected[first:end].tobytes()


def test_dense_attention_of_one_query(launch, large):
    batched = {
        "q": normal(8, 1, 1, 64),
        "k": normal(8, 1, 512 * large, 64),
        "v": normal(8, 1, 512 * large, 64)[::-1],
    }
    assert not rows_differ(launch, kiln.load("attention", batch_invariant=True), batched, CUTS[:1])


def test_a_tile_may_pin_only_its_kernel(fails):
    with fails('may pin only its "kernel"', kiln.Status.SPEC):
        kiln.load("linear", batch_invariant=True, tile={"split_k": 2})
