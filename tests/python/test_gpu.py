"""Devices, streams and graph capture, with PyTorch and CuPy."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 100_000_000  # about 50 ms: a launch on any other stream would finish first


def test_a_host_array_is_refused_on_a_gpu(torch, fails):
    host, on_gpu = np.ones(4, np.float32), torch.ones(4, device="cuda")
    with fails("b is on cpu, but a is on cuda:0"):
        kiln.load("add")(on_gpu, host)
    with fails("a is on cpu, but the op's context is on cuda:0"):
        kiln.load("add", context=kiln.default_context())(host, host)
    with fails("a is on cuda:0, but the op's context is on cpu"):
        kiln.load("add", context=kiln.default_context("cpu"))(on_gpu, on_gpu)


def test_the_context_follows_the_arrays_to_another_gpu(torch, fails):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    add, x = kiln.load("add"), torch.randn(99, device="cuda:1")
    assert torch.equal(add(x, x), x + x)
    with fails("b is on cuda:0, but a is on cuda:1"):
        add(x, x.to("cuda:0"))


WAYS_TO_NAME_A_STREAM = {
    "object": lambda add, x, stream: add(x, x, stream=stream),
    "address": lambda add, x, stream: add(x, x, out=x, stream=stream.cuda_stream),
}


@pytest.mark.parametrize("way", ["current", *WAYS_TO_NAME_A_STREAM])
def test_a_launch_waits_its_turn_on_the_pytorch_stream(torch, way):
    add, x, stream = kiln.load("add"), torch.zeros(999, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):  # loading a kernel or growing the heap may wait for the GPU
        add(x, x).fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(3)
        if way == "current":
            out = add(x, x)
            kiln.default_context().synchronize()
    if way != "current":
        out = WAYS_TO_NAME_A_STREAM[way](add, x, stream)
        kiln.default_context().synchronize(stream)
    assert stream.query()
    assert (out == 6).all()


def test_a_bad_stream_is_refused(torch, fails):
    add, x = kiln.load("add"), torch.zeros(9, device="cuda")
    with fails("stream is a Tensor"):
        add(x, x, stream=x)
    with fails("pass the outputs too"):
        add(x, x, stream=torch.cuda.Stream().cuda_stream)


def test_a_pytorch_graph_holds_even_the_first_call_and_outlives_its_op(torch):
    x, graph = torch.zeros(5000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context = kiln.Context(cache_dir="")
        out = kiln.load("mul", context=context)(x, x)
    with context:
        assert context.counters.compiles > 0
        kiln.load("add", context=context)  # frees the op that was dropped
        for _ in range(2):
            x.normal_()
            graph.replay()
            assert torch.equal(out, x * x)


def test_a_bad_id_is_reported_and_the_context_goes_on(torch, fails):
    embedding, context = kiln.load("embedding"), kiln.default_context()
    table = torch.randn(9, 64, device="cuda")
    out = embedding(ids=torch.tensor([2, 44], device="cuda"), table=table)
    with fails("44", kiln.Status.BAD_ID):
        context.synchronize()
    context.synchronize()
    assert torch.equal(out[0], table[2])
    assert not out[1].any()


def test_cupy_views_with_negative_strides(cupy):
    host = np.random.default_rng(0).normal(size=(70, 70)).astype(np.float16)
    x = cupy.asarray(host)
    out = kiln.load("add")(x[::-1, ::-2], x.T[:, 1:36])
    assert isinstance(out, cupy.ndarray)
    np.testing.assert_array_equal(out.get(), host[::-1, ::-2] + host.T[:, 1:36], strict=True)


@pytest.mark.parametrize("named", [False, True])
def test_a_cupy_capture_holds_the_launch(cupy, named):
    add, stream = kiln.load("add"), cupy.cuda.Stream(non_blocking=True)
    x, out = cupy.ones(999, np.float32), cupy.zeros(999, np.float32)
    cupy.cuda.Device().synchronize()
    stream.begin_capture()
    if named:
        add(x, x, out=out, stream=stream)
    else:
        with stream:
            add(x, x, out=out)
    graph = stream.end_capture()
    assert not out.get().any()
    graph.launch(stream)
    stream.synchronize()
    assert (out.get() == 2).all()


def test_pytorch_and_cupy_arrays_mix(torch, cupy):
    out = kiln.load("sub")(torch.full((9,), 5.0, device="cuda"), cupy.ones(9, np.float32))
    assert torch.equal(out, torch.full((9,), 4.0, device="cuda"))


def test_a_new_thread_launches_with_no_context_of_its_own(torch):
    add, x, out = kiln.load("add"), torch.randn(999, device="cuda"), torch.zeros(999, device="cuda")
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(add, x, x, out=out, stream=0).result()
    assert torch.equal(out, x + x)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_launch(torch):
    add, x = kiln.load("add"), torch.ones(9, device="cuda")
    add(x, x, out=x, stream=0)
    if (child := os.fork()) == 0:
        try:
            add(x, x, out=x, stream=0)
        except kiln.Error as error:
            os._exit(0 if "fork" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert (add(x, x) == 4).all()


def test_a_tile_in_a_spec_file_changes_the_ptx_and_not_the_result(torch, tmp_path):
    x, gate = torch.randn(2, 100_003, dtype=torch.bfloat16, device="cuda")
    path, texts, results = tmp_path / "mine.json", set(), []
    for size, threads in (256, 32), (2048, 128), (16384, 1024):
        tile = {"size": size, "threads": threads}
        path.write_text(json.dumps({"kiln": 1, "extends": "swiglu", "tile": tile}))
        op = kiln.load(path)
        texts.update(op.ptx(x, gate))
        results.append(op(x, gate))
    assert len(texts) == len(results)
    assert all(torch.equal(results[0], each) for each in results[1:])
