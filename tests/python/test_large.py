"""Calls past 2^31 elements, checked to the last one against PyTorch."""

import pytest

import kiln

pytestmark = pytest.mark.gpu

NEEDED_BYTES = 40 * 2**30
KERNELS = [{}, {"tile": {"kernel": "general"}}]


@pytest.fixture(autouse=True)
def room(torch):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < NEEDED_BYTES:
        pytest.skip("needs 40 GiB of free GPU memory")
    torch.manual_seed(0)


def halves(torch, *shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def poisoned(torch, *shape):
    return torch.full(shape, torch.nan, dtype=torch.float16, device="cuda")


@pytest.mark.parametrize("fields", KERNELS)
def test_add_over_3_3_billion_elements(torch, fields):
    count = 3_300_000_001
    a, b = halves(torch, count), halves(torch, count + 1)[1:]
    out = kiln.load("add", **fields)(a, b, out=poisoned(torch, count))
    assert torch.equal(out, a.add_(b))


@pytest.mark.parametrize("turn", ["row", "transposed"])
def test_add_of_views_past_2_to_the_31(torch, turn):
    edge = 46_400
    a = halves(torch, edge, edge)
    b = halves(torch, edge) if turn == "row" else halves(torch, edge, edge).t()
    out = kiln.load("add")(a, b, out=poisoned(torch, edge, edge))
    assert torch.equal(out, a.add_(b))


@pytest.mark.parametrize("fields", KERNELS)
def test_a_table_past_2_to_the_31(torch, fields):
    rows, width = 4_300_000, 1024
    table = halves(torch, rows, width)
    ids = torch.randperm(rows - 1, device="cuda")[:9999].int()
    ids[0] = rows - 1
    assert torch.equal(kiln.load("embedding", **fields)(ids=ids, table=table), table[ids])

    x, expected = halves(torch, len(ids), width), table.clone()
    expected[ids] = x
    kiln.load("scatter_rows", **fields)(ids=ids, x=x, table=table)
    assert torch.equal(table, expected)


def test_an_embedding_output_past_2_to_the_31(torch):
    table = halves(torch, 1000, 1024)
    ids = torch.randint(len(table), (2_100_000,), device="cuda")
    out = kiln.load("embedding")(ids=ids, table=table, out=poisoned(torch, len(ids), 1024))
    assert torch.equal(out, table[ids])


@pytest.mark.parametrize("fields", KERNELS)
def test_a_row_past_2_to_the_31(torch, fields):
    x = torch.zeros(2**31 + 1003, dtype=torch.float16, device="cuda")
    x[5], x[-2] = 1, 2
    assert kiln.load("argmax", **fields)(x).item() == len(x) - 2
    assert kiln.load("sum", **fields)(x).item() == 3


def test_rows_past_2_to_the_31(torch):
    x = halves(torch, 530_000, 4097)
    assert torch.equal(kiln.load("max")(x), x.amax(1))
    assert torch.equal(kiln.load("max", axes=[0])(x), x.amax(0))
    out = kiln.load("softmax")(x, out=poisoned(torch, *x.shape))
    assert not out.isnan().any()
    torch.testing.assert_close(out[-9999:], x[-9999:].softmax(1), rtol=2**-10, atol=2**-24)
    kiln.load("rms_norm")(x, x[0], out=out.fill_(torch.nan))
    assert not out.isnan().any()
    expected = torch.nn.functional.rms_norm(x[-9999:].float(), [4097], x[0].float(), 1e-5)
    torch.testing.assert_close(out[-9999:], expected.half(), rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("kernel", ["wgmma", "mma", "few_rows", "cores", "general"])
def test_a_product_past_2_to_the_31(torch, kernel):
    a, b = (torch.randint(-3, 4, (46_400, 64), device="cuda").half() for _ in range(2))
    linear, out = kiln.load("linear", tile={"kernel": kernel}), poisoned(torch, 46_400, 46_400)
    assert {step.kernel for step in linear.plan(a, b, out=out)} == {kernel}
    assert torch.equal(linear(a, b, out=out), a @ b.T)


@pytest.mark.parametrize("turned", ["", "a", "b", "out"])
def test_a_product_with_odd_rows_past_2_to_the_31(torch, turned):
    def stored(name, tensor):
        return tensor.T.contiguous().T if name == turned else tensor

    m, n = 46_403, 46_401
    a, b = (torch.randint(-3, 4, (rows, 72), device="cuda").half() for rows in (m, n))
    out = stored("out", poisoned(torch, m, n))
    kiln.load("linear")(stored("a", a), stored("b", b), out=out)
    assert torch.equal(out, a @ b.T)


@pytest.mark.parametrize("kernel", ["wgmma", "mma", "decode", "general"])
def test_attention_past_2_to_the_31_in_a_batch_past_65535(torch, kernel):
    q, v = halves(torch, 70_000, 2, 128, 128), halves(torch, 70_000, 2, 128, 128)
    diagonal = kiln.load("attention", causal=True, window=1, tile={"kernel": kernel})
    assert torch.equal(diagonal(q, q, v, out=poisoned(torch, *v.shape)), v)
