import contextlib
import functools

import numpy as np
import pytest

import kiln


@functools.cache
def why_no_gpu():
    try:
        kiln.Context("cuda", cache_dir="").close()
    except kiln.Error as error:
        if error.status != kiln.Status.NO_DEVICE:
            raise
        return f"no GPU: {error}"
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(autouse=True, scope="module")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
        patch.delenv("KILN_CACHE_PATH", raising=False)
        yield


@pytest.fixture
def fails():
    """with fails(pattern, status): the block must raise such a kiln.Error."""

    @contextlib.contextmanager
    def expect(pattern, status=kiln.Status.ARGUMENT):
        with pytest.raises(kiln.Error, match=pattern) as caught:
            yield
        assert caught.value.status is status

    return expect


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def launch(device):
    """launch(op, **operands): NumPy arrays in, and NumPy arrays out, on either device."""

    def on_gpu(op, **operands):
        torch = pytest.importorskip("torch")
        for name, value in operands.items():
            if isinstance(value, np.ndarray):
                operands[name] = torch.from_numpy(value.copy()).cuda()
        written = op(**operands)
        if isinstance(written, tuple):
            return tuple(each.cpu().numpy() for each in written)
        return written.cpu().numpy()

    return on_gpu if device == "cuda" else lambda op, **operands: op(**operands)
