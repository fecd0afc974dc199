"""group_norm against NumPy in float64. The kernels run this file too, on the emulator."""

import mmap

import ml_dtypes
import numpy as np
import pytest

import kiln

BF16 = ml_dtypes.bfloat16


def expected(x, groups, weight=None, bias=None, eps=1e-5):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    centred = rows - rows.mean(-1, keepdims=True)
    result = (centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps)).reshape(x.shape)
    by_channel = (-1,) + (1,) * (x.ndim - 2)
    if weight is not None:
        result *= weight.astype(np.float64).reshape(by_channel)
    if bias is not None:
        result += bias.astype(np.float64).reshape(by_channel)
    return result


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


FORMATS = pytest.mark.parametrize("stored", [np.ascontiguousarray, channels_last])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(got, wanted):
    """One rounding to the output's type, and the arithmetic's error on terms of about 1."""
    arithmetic = 1e-13 if got.dtype == np.float64 else 1e-5
    rounding = float(ml_dtypes.finfo(got.dtype).eps) / 2
    assert got.shape == wanted.shape
    np.testing.assert_allclose(
        got.astype(np.float64), wanted, rounding + arithmetic, arithmetic, equal_nan=False
    )


def random_call(seed, dtype):
    """The groups, and the operands."""
    rng = np.random.default_rng(seed)
    groups, group = int(rng.choice([1, 2, 3, 8, 32])), int(rng.choice([1, 2, 5, 8, 10, 64]))
    places = rng.choice([1, 3, 4, 7, 8, 16], rng.integers(4))
    while groups * group * places.prod() > 30_000:
        places = places[1:]
    if group * places.prod() < 8:  # so few values may all but agree, which magnifies any error
        group *= 8
    shape = (rng.integers(1, 4), groups * group, *places)
    x = (rng.normal(rng.normal(), 2, shape) + rng.normal(size=shape[-1])).astype(dtype)
    x = channels_last(x) if rng.integers(2) else x
    if rng.integers(6) == 0:
        x = np.flip(x, rng.integers(x.ndim))
    names = [name for name in ("weight", "bias") if rng.integers(4)]
    affine = {name: rng.normal(size=shape[1]).astype(dtype) for name in names}
    return groups, {"x": x, **affine, "eps": float(rng.choice([1e-5, 0.5]))}


DTYPES = [BF16, np.float32, BF16, np.float16, np.float32, np.float64]


@pytest.mark.parametrize("seed", range(36))
def test_random_calls_match_numpy(launch, seed):
    groups, operands = random_call(seed, DTYPES[seed % len(DTYPES)])
    got = launch(kiln.load("group_norm", groups=groups), **operands)
    assert_close(got, expected(groups=groups, **operands))


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_calls_match_pytorch(launch, torch, seed):
    groups, operands = random_call(seed, np.float64 if seed % 2 else np.float32)
    got = launch(kiln.load("group_norm", groups=groups), **operands)
    eps = operands.pop("eps")
    given = {name: torch.from_numpy(each.astype(np.float64)) for name, each in operands.items()}
    wanted = torch.nn.functional.group_norm(given.pop("x"), groups, eps=eps, **given)
    assert_close(got, wanted.numpy())


@FORMATS
def test_an_epilogue_follows_the_weight_and_the_bias(launch, stored):
    op = kiln.load(
        "group_norm",
        groups=4,
        inputs=[{"name": "shift"}, {"name": "skip"}],
        scalars=[{"name": "gain"}],
        let=[{"name": "moved", "expr": "acc + shift"}],
        epilogue="silu(moved) + gain * skip",
    )
    x, skip, shift = stored(normal(2, 40, 3, 4)), normal(40, 3, 4), normal(2, 40, 1, 1)
    weight, bias = normal(2, 40)
    moved = expected(x, 4, weight, bias) + shift
    got = launch(op, x=x, weight=weight, bias=bias, shift=shift, skip=skip, gain=0.25)
    assert_close(got, moved / (1 + np.exp(-moved)) + 0.25 * skip)


@FORMATS
@pytest.mark.parametrize("splits", [1, 6])
def test_a_large_mean_leaves_the_variance_whole(launch, stored, splits):
    """The mean's own rounding, 5e-4 here, moves all of a group alike."""
    x = stored(normal(1, 8, 3000) + np.float32(1e4))
    got = launch(kiln.load("group_norm", groups=2, tile={"splits": splits}), x=x)
    errors = (got - expected(x, 2)).reshape(2, -1)
    assert np.abs(errors).max() < 2e-3
    assert np.ptp(errors, axis=1).max() < 1e-3


@FORMATS
def test_equal_values_give_the_bias_exactly(launch, stored):
    x, bias = stored(np.full((2, 20, 256), 1234.08, np.float32)), normal(20)
    got = launch(kiln.load("group_norm", groups=2, tile={"splits": 3}), x=x, bias=bias)
    assert (got == bias[:, None]).all()


@FORMATS
def test_values_whose_squares_overflow(launch, stored):
    x = stored(np.resize(np.float32([1e19, 2e19]), (1, 4, 512)))
    assert_close(launch(kiln.load("group_norm"), x=x), np.resize([-1.0, 1.0], x.shape))


@FORMATS
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_group(launch, stored, value):
    x = normal(2, 40, 12)
    wanted = expected(x, 4)
    x[1, 19, 5] = value
    got = launch(kiln.load("group_norm", groups=4), x=stored(x)).copy()
    assert np.isnan(got[1, 10:20]).all()
    got[1, 10:20] = wanted[1, 10:20]
    assert_close(got, wanted)


@pytest.mark.parametrize(("kernel", "strides"), [("group", (32, 2)), ("slab", (2, 80))])
def test_offsets_past_32_bits(tmp_path, kernel, strides):
    """The samples lie 2^31 elements apart in a sparse file."""
    values = normal(3, 40, 16, dtype=np.float16)
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(2**33 + values.nbytes)
        memory = mmap.mmap(file.fileno(), 0)
    (tmp_path / "sparse").unlink()
    x = np.ndarray(values.shape, values.dtype, memory, strides=(2**32, *strides))
    x[...] = values
    kiln.load("group_norm", groups=4, tile={"kernel": kernel, "splits": 2})(x, out=x)
    assert_close(x, expected(values, 4))


@FORMATS
def test_batch_invariant_keeps_the_tile_that_a_batch_would_change(stored):
    def tile(batch, invariant):
        op = kiln.load("group_norm", context=hopper, groups=32, batch_invariant=invariant)
        return op.plan(stored(np.empty((batch, 320, 96, 96), np.float16)))[0].tile

    with kiln.Context("sm_90", cache_dir="") as hopper:
        assert tile(1, False) != tile(8, False)
        assert tile(1, True) == tile(8, True)


@pytest.mark.parametrize(("stored", "kernel"), [(np.asarray, "group"), (channels_last, "slab")])
def test_two_pictures_reach_nearly_all_sms(stored, kernel):
    x = stored(np.empty((2, 320, 128, 128), BF16))
    with kiln.Context("sm_90", cache_dir="") as hopper:
        steps = kiln.load("group_norm", context=hopper, groups=32).plan(x)
    assert [step.kernel for step in steps] == [kernel, kernel]
    assert all(step.grid[0] >= 0.95 * 132 and "WIDTH = 8;" in step.source for step in steps)


@FORMATS
@pytest.mark.parametrize("shape", [(2, 8, 4), (1, 8, 3, 4), (2, 8, 2, 1, 4)])
def test_the_output_takes_the_memory_format_of_x(stored, shape):
    x = stored(normal(*shape))
    assert kiln.load("group_norm")(x).strides == x.strides
    assert kiln.load("abs")(x).flags.c_contiguous


def test_a_pytorch_output_takes_the_memory_format_of_x(torch):
    x = torch.from_numpy(channels_last(normal(2, 8, 3, 4)))
    got = kiln.load("group_norm")(x)
    assert (got.stride(), got._base) == (x.stride(), None)
    assert_close(got.numpy(), expected(x.numpy(), 1))


@pytest.mark.parametrize("shape", [(0, 6, 4), (2, 6, 0), (2, 0, 4)])
def test_an_empty_call(launch, shape):
    assert launch(kiln.load("group_norm", groups=3), x=normal(*shape)).shape == shape


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"x": (2, 8, 4)}, '"x": got 8 channels, want a multiple of "groups", 3'),
        ({"x": (6,)}, r'"x": got shape \[6\], want \[batch, channels, ...\]'),
        ({"x": (2, 6, 4), "weight": (4,)}, r'"weight": got shape \[4\], want \[6\]'),
        ({"x": (2, 6, 4), "bias": (6, 1)}, r'"bias": got shape \[6, 1\], want \[6\]'),
    ],
)
def test_bad_shapes_are_refused(fails, shapes, words):
    with fails(words):
        kiln.load("group_norm", groups=3)({name: normal(*shape) for name, shape in shapes.items()})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"groups": 0}, "groups"),
        ({"inputs": [{"name": "acc"}]}, '"acc" cannot be an operand'),
        ({"scalars": [{"name": "eps"}]}, 'two operands are called "eps"'),
        ({"tile": {"threads": 96}}, "want a power of two"),
    ],
)
def test_bad_fields_are_refused(fails, fields, words):
    with fails(words, kiln.Status.SPEC):
        kiln.load("group_norm", **fields)
