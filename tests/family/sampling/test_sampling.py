"""sample's frequencies against the filters in NumPy, and those against transformers'."""

import numpy as np
import pytest

import kiln

TYPES = {"seed": np.int64, "offset": np.int64, "top_k": np.int32}
LOGITS = {"flat": np.linspace(0, 0.5, 24), "peaked": np.linspace(-2, 1, 24) ** 3}
LOGITS = {
    name: np.random.default_rng(0).permutation(x).astype(np.float32) for name, x in LOGITS.items()
}
FILTERS = [
    {},
    {"temperature": 0.6, "top_k": 9},
    {"top_p": 0.6},
    {"temperature": 1.4, "top_k": 15, "top_p": 0.85, "min_p": 0.45},
]


@pytest.fixture
def draw(launch):
    """draw(logits, rows, **settings): each row has the next offset, unless `offset` is given."""

    def call(logits, rows, **settings):
        logits = np.float32(logits)
        settings = {"seed": 7, "offset": np.arange(rows)} | settings
        arrays = {name: np.array(x, TYPES.get(name, np.float32)) for name, x in settings.items()}
        wide = np.broadcast_to(logits, (rows, logits.shape[-1]))
        return launch(kiln.load("sample"), logits=wide, **arrays)

    return call


def probabilities(logits, temperature=1, top_k=None, top_p=1, min_p=0):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp(logits[order].astype(float) / temperature)
    kept = (weights.cumsum() - weights < top_p * weights.sum()) & (weights >= min_p * weights[0])
    result = np.zeros(len(logits))
    result[order[kept]] = weights[kept] / weights[kept].sum()
    return result


def assert_drawn_from(ids, expected):
    """Pearson's statistic must lie within 4 standard deviations, by Wilson and Hilferty's formula.
    Tokens that are due fewer than 5 times count as one."""
    counts, due = np.bincount(ids, minlength=len(expected)), len(ids) * expected
    assert not counts[expected == 0].any()
    counts, due = (np.append(x[due >= 5], x[due < 5].sum()) for x in (counts, due))
    statistic, freedom = ((counts - due)[due > 0] ** 2 / due[due > 0]).sum(), (due > 0).sum() - 1
    assert statistic < freedom * (1 - 2 / 9 / freedom + 4 * (2 / 9 / freedom) ** 0.5) ** 3


@pytest.mark.parametrize("settings", FILTERS, ids=str)
@pytest.mark.parametrize("shape", LOGITS)
def test_frequencies_pass_a_chi_squared_test(draw, device, shape, settings):
    ids = draw(LOGITS[shape], 10**6 if device == "cuda" else 1000, **settings)
    assert_drawn_from(ids, probabilities(LOGITS[shape], **settings))


def test_neighbouring_seeds_are_independent(draw):
    first, second = draw([0, 0, 0, 0], 2000, seed=np.arange(2000), offset=0).reshape(-1, 2).T
    assert_drawn_from(4 * first + second, np.full(16, 1 / 16))


@pytest.mark.gpu
@pytest.mark.parametrize("settings", FILTERS, ids=str)
@pytest.mark.parametrize("shape", LOGITS)
def test_the_filters_are_those_of_transformers(torch, shape, settings):
    warpers = pytest.importorskip("transformers.generation.logits_process")
    names = {"temperature": "Temperature", "top_k": "TopK", "top_p": "TopP", "min_p": "MinP"}
    scores = torch.from_numpy(LOGITS[shape]).double()[None]
    for name, value in settings.items():
        scores = getattr(warpers, f"{names[name]}LogitsWarper")(value)(None, scores)
    assert scores.softmax(1)[0].tolist() == pytest.approx(probabilities(LOGITS[shape], **settings))


def test_a_tie_at_the_cut_goes_to_the_lower_index(draw):
    ids = draw([*np.log([0.4, 0.3, 0.3]), -np.inf], 1000, top_k=2)
    assert_drawn_from(ids, np.array([4 / 7, 3 / 7, 0, 0]))


@pytest.mark.parametrize(
    ("logits", "settings", "ids"),
    [
        ([-np.inf, 0, -np.inf], {"temperature": np.inf}, {1}),
        ([1, 3, 3], {"temperature": 0}, {1}),
        ([np.nan, np.nan], {}, {0}),
        ([-np.inf, -np.inf], {"top_p": 0.5}, {0}),
        ([np.nan, 0, 0], {"top_k": 99}, {1, 2}),
        ([0, np.inf, np.inf], {"top_k": -1}, {1, 2}),
        ([3e38, -3e38, 0], {"min_p": 2}, {0}),
        ([0, 0, 0, 0], {"top_p": 0.5}, {0, 1}),
        ([0, 0, 0, 0], {"top_p": 0.5 + 2**-24}, {0, 1, 2}),
    ],
)
def test_unusual_rows(draw, logits, settings, ids):
    assert set(draw(logits, 50, **settings)) == ids


def test_a_row_draws_the_same_alone_and_in_a_batch(draw):
    logits = np.random.default_rng(1).standard_normal((12, 5001))
    logits[3] = np.nan
    settings = {
        "top_k": np.arange(12) * 400,
        "top_p": np.linspace(0.1, 1, 12),
        "offset": np.arange(12),
    }
    alone = [
        draw(logits[row], 1, **{name: x[row] for name, x in settings.items()})[0]
        for row in range(12)
    ]
    assert alone == draw(logits, 12, **settings).tolist()
    assert len(set(alone)) == 12


def test_logits_that_rise_draw_the_same_with_any_tile(launch):
    """A thread's best token then changes in every chunk, and the bound on its quotients with it."""
    logits = np.tile(np.linspace(-8, 0, 3000, dtype=np.float32), (40, 1))
    given = {"logits": logits, "seed": np.arange(40), "top_p": np.float32([0.7])}
    few, many = (launch(kiln.load("sample", tile={"threads": n}), **given) for n in (32, 512))
    assert few.tolist() == many.tolist()
    assert len(set(few)) > 30


def test_a_bad_call_is_refused(fails):
    op, seed = kiln.load("sample"), np.zeros(3, np.int64)
    with fails("1 to 2\\^24 tokens"):
        op(np.zeros((3, 0), np.float32), seed)
    with fails(r'"seed": got shape \[3\], want one that broadcasts to \[2\]'):
        op(np.zeros((2, 5), np.float32), seed)
