"""kiln verify and kiln bench, and what else differs when there is a GPU."""

import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
PRODUCT = ["--shape", "a=4096x1024", "--shape", "b=1024x512", "--dtype", "bf16"]
SHIPPED_TILES = [
    pytest.param(path.stem, entry, id=f"{path.stem}-{index}")
    for path in sorted(Path(__file__).resolve().parents[2].glob("specs/*/*.json"))
    for index, entry in enumerate(json.loads(path.read_text()).get("tuned") or [])
]
assert SHIPPED_TILES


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


def assert_planned_as_tuned(steps, tile):
    assert steps
    for step in steps:
        assert (step["tile_origin"], step["tile"]) == ("tuned", tile)


@pytest.mark.parametrize(("name", "entry"), SHIPPED_TILES)
def test_a_shipped_tile_is_right_at_its_own_workload(kiln, gpu, name, entry):
    if entry["arch"] != gpu["arch"]:
        pytest.skip(f"the tile is for {entry['arch']}")
    call = [name, "--workload", json.dumps(entry["workload"])]
    assert_planned_as_tuned(kiln.json("emit", *call)["steps"], entry["tile"])
    (result,) = kiln.json("verify", *call)["results"]
    assert (result["ok"], result["calls"]) == (True, 1)
    assert result["elements"] > 0


# The tests below time kernels, so they need the GPU to themselves. `-k tun` selects them.


def tune_product(kiln, spec, *options, **limits):
    (result,) = kiln.json("tune", spec, *PRODUCT, *options, **limits)["results"]
    print(f"{len(result['candidates'])} of {result['space']} tiles in {result['seconds']:.1f} s")
    print(f"default {result['default']}\nwinner {result['winner']}")
    assert [each for each in result["candidates"] if "problem" in each] == []
    return result


def test_tuning_takes_under_a_minute_and_its_winner_ships(kiln, gpu):
    start = time.monotonic()
    result = tune_product(kiln, "matmul", "-o", "mine.json")
    assert time.monotonic() - start < 60
    assert result["saved"]
    assert len(result["candidates"]) > 1
    winner = result["winner"]["tile"]
    assert_planned_as_tuned(kiln.json("emit", "mine.json", *PRODUCT)["steps"], winner)

    bench = ["bench", "mine.json", *PRODUCT, "--strict", "--cache=shipped"]
    assert "kiln compile" in kiln(*bench, env=NO_NVRTC, status=1).stderr
    target = ["--arch", gpu["arch"], "--dtype=bf16", "--workloads-only", "--cache=shipped"]
    kiln("compile", "mine.json", *target, env=NO_GPU)
    (timed,) = kiln.json(*bench, env=NO_NVRTC)["results"]
    assert_planned_as_tuned(timed["steps"], winner)
    assert timed["microseconds"] > 0


@pytest.mark.skipif(not os.environ.get("KILN_TEST_FULL"), reason="needs KILN_TEST_FULL=1")
@pytest.mark.usefixtures("gpu")
def test_tuning_comes_within_2_percent_of_an_exhaustive_search(kiln):
    """The first winner is the second search's default, so the two are timed side by side."""
    quick = tune_product(kiln, "matmul", "-o", "mine.json")["winner"]
    result = tune_product(kiln, "mine.json", "--exhaustive", timeout=3600)
    held, best = result["default"], result["winner"]
    assert result["finished"]
    assert held["tile"] == quick["tile"]
    assert held["tile"] == best["tile"] or held["microseconds"] <= 1.02 * best["microseconds"]
