"""Every elementwise built-in against NumPy and math in float64, which share no code with kiln."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import kiln

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
ULPS = 8  # of the arithmetic type, for functions that IEEE 754 does not define exactly


class Rule(NamedTuple):
    function: Callable
    # None: the rounded result exactly, and the sign of a zero. Else what the ulps are ulps of,
    # from the result and the inputs: more than the result, where its terms cancel.
    scale: Callable | None = None
    scalars: tuple[dict, ...] = ({},)
    open_cases: Callable = lambda *_: False  # inputs for which the rule allows any result


def close(function, scale=lambda result, *_: abs(result), **rest):
    return Rule(function, scale, **rest)


def each(function):
    return np.vectorize(function, otypes=[np.float64])


def exactly(formula):
    """The formula without rounding or overflow on the way, wherever its operands are finite."""

    def evaluate(*values):
        if not all(map(math.isfinite, values)):
            # Only the signs of the finite ones matter then.
            return formula(*(np.sign(x) if math.isfinite(x) else x for x in values))
        value = formula(*map(Fraction, values))
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    return each(evaluate)


def maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def minimum(a, b):
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def gated(weight):
    return lambda x: np.where(x == -np.inf, -0.0, x * weight(x))


silu = gated(sigmoid)
gelu = gated(lambda x: each(math.erfc)(-x / math.sqrt(2)) / 2)
gelu_tanh = gated(lambda x: (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


def erfinv(x):
    """By bisection."""
    if not 0 < abs(x) < 1:
        return x if x == 0 else x * math.inf if abs(x) == 1 else math.nan
    low, high = abs(x) / 2, min(6 * abs(x), 6)
    for _ in range(60):
        y = (low + high) / 2
        below = math.erf(y) < abs(x) if abs(x) < 0.5 else math.erfc(y) > 1 - abs(x)
        low, high = (y, high) if below else (low, y)
    return math.copysign(high, x)


def lgamma(x):
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or past the largest number
        return math.inf


def lerp(a, b, weight):
    if weight in (0, 1):
        return b if weight else a
    return exactly(lambda a, b: (1 - Fraction(weight)) * a + Fraction(weight) * b)(a, b)


def result_and_input(result, x):
    """The tail of a gate loses the digits that its exponent takes."""
    return abs(result) + np.minimum(abs(x), 1)


COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
PREDICATES = {f"{name}_bool": getattr(np, name) for name in COMPARISONS}
ROUNDED = "sqrt", "floor", "ceil", "trunc", "round", "abs", "isnan", "isinf", "isfinite"
APPROXIMATE = "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "tanh", "hypot"
APPROXIMATE += "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log10", "cbrt"
RULES = {
    **{name: Rule(getattr(np, name)) for name in (*COMPARISONS, *ROUNDED)},
    **{name: Rule(function) for name, function in PREDICATES.items()},
    **{name: close(getattr(np, name)) for name in APPROXIMATE},
    "add": Rule(np.add),
    "sub": Rule(np.subtract),
    "mul": Rule(np.multiply),
    "div": Rule(np.divide),
    "modulo": Rule(np.mod),
    "maximum": Rule(maximum),
    "minimum": Rule(minimum),
    "sign": Rule(lambda x: np.sign(x) + 0.0),
    "relu": Rule(lambda x: maximum(x, 0.0)),
    "where": Rule(lambda condition, x, y: np.where(abs(condition) > 0, x, y)),
    "where_bool": Rule(np.where),
    "masked_fill": Rule(
        lambda x, mask, value: np.where(mask, value, x),
        scalars=({"value": -0.75}, {"value": -math.inf}),
    ),
    "clamp": Rule(
        lambda x, min, max: minimum(maximum(x, min), max),
        scalars=({"min": -0.5, "max": 2}, {"min": 3, "max": 1}, {"min": 0, "max": math.nan}),
    ),
    "fma": close(exactly(lambda a, b, c: a * b + c)),
    "pow": close(np.power),
    "atan2": close(np.arctan2),
    "rsqrt": close(lambda x: 1 / np.sqrt(x)),
    "erf": close(each(math.erf)),
    "erfc": close(each(math.erfc)),
    "erfinv": close(each(erfinv)),
    # Among its zeros on the negative side, it is the difference of larger terms.
    "lgamma": close(each(lgamma), lambda result, x: abs(result) + np.where(x < 0, 18, 1)),
    "copysign": Rule(np.copysign),
    "copy": Rule(lambda x: x),
    "cast": Rule(lambda x: x),
    "sigmoid": close(sigmoid),
    "softplus": close(lambda x: np.logaddexp(x, 0)),
    "silu": close(silu),
    "gelu": close(gelu, result_and_input),
    "gelu_tanh": close(gelu_tanh, result_and_input),
    "squared_difference": close(lambda a, b: (a - b) ** 2),
    "xlogy": close(lambda a, b: np.where(a == 0, 0, a * np.log(b))),
    "logaddexp": close(np.logaddexp, lambda result, *_: abs(result) + 1),
    "lerp": close(
        lerp,
        lambda _, a, b: np.maximum(abs(a), abs(b)),
        scalars=tuple({"weight": weight} for weight in (0, 0.25, 0.75, 1)),
    ),
    "swiglu": close(
        lambda x, gate: silu(gate) * x,
        # Each operation rounds on its own, and a huge x magnifies the rounding of a subnormal.
        open_cases=lambda x, gate: (abs(x) > 1e30) & (gate != 0) & (abs(gate) < 2.0**-126),
    ),
}
MASKS = {("where_bool", "condition"), ("masked_fill", "mask")}


def special_values(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = 0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, math.inf
    return [sign * float(size) for size in sizes for sign in (1, -1)] + [math.nan]


def make_inputs(op, dtype):
    """Every combination of special values, then ordinary ones."""
    masks = [(op.name, name) in MASKS for name in op.inputs]
    special = list(itertools.product(*([0, 1, 128] if m else special_values(dtype) for m in masks)))
    random = np.random.default_rng(0)
    inputs = []
    for column, mask in zip(np.array(special).T, masks, strict=True):
        ordinary = random.integers(2, size=1000) if mask else random.normal(0, 3, size=1000)
        inputs.append(np.concatenate([column, ordinary]).astype(np.uint8 if mask else dtype))
    return inputs


def launch(op, inputs, scalars, device):
    if device == "cpu":
        return op(*inputs, **scalars)
    torch = pytest.importorskip("torch")
    tensors = [
        torch.from_numpy(x.view(np.uint8)).to(device).view(getattr(torch, x.dtype.name))
        for x in inputs
    ]
    out = op(*tensors, **scalars)
    return out.view(torch.uint8).cpu().numpy().view(str(out.dtype).removeprefix("torch."))


def right_elements(rule, dtype, got, true, inputs):
    arithmetic = np.finfo(np.float64 if dtype == np.float64 else np.float32)

    def stored(values):
        return values.astype(arithmetic.dtype).astype(dtype).astype(np.float64)

    both_nan = np.isnan(got) & np.isnan(true)
    if not rule.scale:
        return both_nan | ((got == stored(true)) & (np.signbit(got) == np.signbit(true)))
    error = ULPS * (rule.scale(true, *inputs) * arithmetic.eps + arithmetic.smallest_subnormal)
    error = np.where(np.isfinite(error), error, 0)
    return both_nan | ((stored(true - error) <= got) & (got <= stored(true + error)))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("name", RULES)
@np.errstate(all="ignore")
def test_a_builtin_follows_its_rule(name, dtype, device):
    rule, op = RULES[name], kiln.load(name)
    inputs = make_inputs(op, dtype)
    wide = [x.astype(np.float64) for x in inputs]
    for scalars in rule.scalars:
        out = launch(op, inputs, scalars, device)
        assert out.dtype == (np.uint8 if name in PREDICATES else dtype)
        got, true = out.astype(np.float64), rule.function(*wide, **scalars).astype(np.float64)
        right = right_elements(rule, dtype, got, true, wide) | rule.open_cases(*wide)
        wrong = np.flatnonzero(~right)
        cases = [f"{[float(x[i]) for x in wide]} gave {got[i]}, not {true[i]}" for i in wrong[:5]]
        assert not cases, f"{len(wrong)} wrong with {scalars}: " + "; ".join(cases)


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh"])
def test_a_gate_of_minus_infinity_is_minus_zero(name, device):
    out = launch(kiln.load(name), [np.array([-np.inf], np.float32)], {}, device)
    assert out.tobytes() == np.float32(-0.0).tobytes()


@pytest.mark.gpu
def test_gelu_keeps_its_stated_error_on_every_f32():
    torch = pytest.importorskip("torch")
    op, limits, chunk = kiln.load("gelu"), np.finfo(np.float32), 1 << 24
    eps, least = float(limits.eps), float(limits.smallest_subnormal)
    infinity = 0x7F800000  # its bits, which follow those of every finite number

    def exact(x):
        return x * torch.special.erfc(-x / math.sqrt(2)) / 2

    for first, sign in itertools.product(range(0, infinity, chunk), (1, -1)):
        bits = torch.arange(first, min(first + chunk, infinity), dtype=torch.int32, device="cuda")
        x = sign * bits.view(torch.float32)
        got, x = op(x).double(), x.double()
        true = exact(x)
        allowed = 7 * (true.abs() * eps).clamp(min=least) + 128 * least
        allowed += (exact(x * (1 + 2 * eps)) - true).abs()
        right = (got - true).abs() <= allowed
        assert right.all(), x[~right][:5]


@pytest.mark.parametrize("weight", [0, 1])
def test_lerp_gives_its_ends_exactly(weight, device):
    op = kiln.load("lerp")
    ends = make_inputs(op, np.float32)
    np.testing.assert_array_equal(launch(op, ends, {"weight": weight}, device), ends[weight])


def test_fma_rounds_once(device):
    x = np.array([1 + 2**-12], np.float32)
    assert launch(kiln.load("fma"), [x, x, -(x * x)], {}, device) == 2**-24


def test_every_elementwise_builtin_has_a_rule():
    specs = Path(__file__).resolve().parents[3] / "specs" / "elementwise"
    indexed = {"dropout", "gather", "pad", "rotary", "rotary_interleaved"}  # in test_indexing.py
    indexed |= {path.stem for path in specs.glob("unpack_*.json")}  # in test_checkpoints.py
    assert {path.stem for path in specs.glob("*.json")} == {*RULES, *indexed} <= {*kiln.builtins()}


@pytest.mark.parametrize(
    ("op", "size", "lanes"), [("gelu", 5000, 4), ("gelu", 1 << 20, 8), ("relu", 5000, 8)]
)
def test_only_a_small_costly_call_has_short_vectors(op, size, lanes):
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load(op, context=context).plan(np.zeros(size, np.float16))
    assert step.tile["size"] == lanes * step.threads


@pytest.mark.parametrize(("shape", "lanes"), [((90, 45), 4), ((90000, 45), 8), ((90, 48), 8)])
def test_only_a_small_call_gathers_into_short_vectors(shape, lanes):
    with kiln.Context("sm_90") as context:
        op = kiln.load("add", context=context)
        (step,) = op.plan(np.empty(shape, np.float16), np.empty(shape[1], np.float16))
    assert step.tile["size"] == lanes * step.threads


@pytest.mark.parametrize(
    ("shape", "size"), [((256, 256), 1024), ((4096, 4096), 4096), ((4096, 4104), 2048)]
)
def test_a_transpose_has_its_largest_tiles_only_where_they_are_many_and_full(shape, size):
    with kiln.Context("sm_90") as context:
        (step,) = kiln.load("copy", context=context).plan(np.empty(shape, np.float16).T)
    assert (step.kernel, step.tile["size"]) == ("transpose", size)
