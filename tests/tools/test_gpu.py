"""kiln verify and kiln bench, and what else differs when there is a GPU."""

import re

import numpy as np
import pytest

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}


def test_the_gpu_is_the_default(kiln, gpu):
    assert kiln.json("run", "add", "a=1", "b=2")["device"] == "cuda:0"
    assert kiln.json("emit", "add")["arch"] == gpu["arch"]
    assert gpu["name"] in kiln("info").stdout


@pytest.mark.usefixtures("gpu")
def test_verify_counts_what_passed_and_goes_on_after_a_failure(kiln):
    done = kiln("verify", "absent.json", "embedding", "--dtype", "f16", "--seed", "7", status=1)
    assert re.fullmatch(
        r"absent.json: failed\nembedding: ok, \d+ calls, \d+ elements\n", done.stdout
    )
    report = kiln.json("verify", "abs", "--shape", "x=33x65", "--dtype", "f16,f32")
    assert report["results"] == [{"spec": "abs", "ok": True, "calls": 2, "elements": 2 * 33 * 65}]


def test_bench_reports_time_bandwidth_and_tile(kiln, gpu):
    call = ["bench", "abs", "--shape", "x=4096x1024", "--set", "tile.threads=128"]
    report = kiln.json(*call, "--dtype", "f16,f32")
    assert report["gpu"] == gpu["name"]
    assert [result["bytes"] for result in report["results"]] == [4 * 2**22, 8 * 2**22]
    for result in report["results"]:
        rate = result["bytes"] / result["microseconds"] / 1e6
        assert result["terabytes_per_second"] == pytest.approx(rate)
        assert result["steps"][0]["threads"] == 128
    assert re.search(r"x=\[4096, 1024\].*: [\d.]+ us, [\d.]+ TB/s\n.*pinned", kiln(*call).stdout)


@pytest.mark.usefixtures("gpu")
def test_a_precompiled_cache_runs_with_no_compiler(kiln):
    x = np.linspace(-1, 1, 1 << 20, dtype=np.float32)
    np.save("x.npy", x)
    call = ["run", "abs", "x=x.npy", "-o", "out=out.npy"]
    assert "kiln compile" in kiln.refusal(*call, env=NO_NVRTC)
    kiln("compile", "abs", "--dtype", "f32")
    kiln(*call, "--strict", env=NO_NVRTC)
    np.testing.assert_array_equal(np.load("out.npy"), abs(x), strict=True)

    # No fast kernel of this tile was compiled, which leaves the general one.
    call += ["--set", "tile.threads=32"]
    assert "kiln: " in kiln(*call, env=NO_NVRTC).stderr
    kiln.refusal(*call, "--strict", env=NO_NVRTC)
