"""What the planners choose for calls that take a few microseconds on an H100."""

import numpy as np
import pytest

import kiln


@pytest.fixture(scope="module")
def plan():
    with kiln.Context("sm_90", cache_dir="") as context:

        def steps(op, *shapes, dtype=np.float16, **fields):
            loaded = kiln.load(op, context=context, **fields)
            return loaded.plan(*(np.empty(shape, dtype) for shape in shapes))

        yield steps


@pytest.mark.parametrize("constant", [False, True])
def test_few_rows_by_a_small_weight_take_one_launch(plan, constant):
    draw = np.random.default_rng(0)
    for _ in range(300):
        m, (n, k) = draw.integers(1, 9), 64 * draw.integers(4, 65, 2)
        assert len(plan("linear", (m, k), (n, k), constant_weight=constant)) == 1, (m, n, k)


@pytest.mark.parametrize(
    ("n", "k", "kernel"),
    [(512, 768, "few_rows"), (512, 3072, "wgmma"), (3072, 768, "wgmma"), (4096, 4096, "few_rows")],
)
def test_a_light_weight_goes_to_wgmma_unless_it_is_tiny(plan, n, k, kernel):
    assert [step.kernel for step in plan("linear", (4, k), (n, k))] == [kernel]


@pytest.mark.parametrize(("m", "n", "k"), [(700, 640, 384), (300, 2400, 128), (2, 6000, 384)])
def test_one_wave_of_a_short_k_leaves_room_for_the_next_kernel(plan, m, n, k):
    (step,) = plan("linear", (m, k), (n, k))
    assert step.shared_bytes <= 113 * 1024


@pytest.mark.parametrize(("k", "kernel"), [(64, "pingpong"), (192, "pingpong"), (1024, "wgmma")])
def test_a_short_k_stores_while_it_multiplies(plan, k, kernel):
    assert [step.kernel for step in plan("linear", (9000, k), (384, k))] == [kernel]


@pytest.mark.parametrize(("keys", "kv"), [(100, 128), (150, 192), (250, 128), (340, 192)])
def test_a_short_decode_takes_a_few_long_steps_and_no_merge(plan, keys, kv):
    (step,) = plan("attention", (1, 32, 1, 128), (1, 8, keys, 128), (1, 8, keys, 128))
    assert (step.kernel, step.tile["kv"]) == ("decode", kv)


@pytest.mark.parametrize(
    ("op", "size", "lanes"), [("gelu", 5000, 4), ("gelu", 1 << 20, 8), ("relu", 5000, 8)]
)
def test_only_a_small_costly_call_has_short_vectors(plan, op, size, lanes):
    (step,) = plan(op, size)
    assert step.tile["size"] == lanes * step.threads
