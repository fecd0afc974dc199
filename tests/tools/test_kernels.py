"""kiln emit and kiln compile, which need NVRTC and no GPU."""

import re
from pathlib import Path

import pytest

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}
PTX = ["--stage", "ptx", "--arch", "sm_80"]


def test_emit_prints_source_and_explains_it_apart(kiln):
    done = kiln("emit", "add", env=NO_NVRTC)
    assert "__global__" in done.stdout
    assert "no GPU, so using sm_90" in done.stderr
    [step] = kiln.json("emit", "add")["steps"]
    assert step["cuda"] == done.stdout
    assert f"kernel {step['kernel']}, tile " in done.stderr
    assert "the planner's choice" in done.stderr


def test_a_tile_changes_the_ptx(kiln):
    small, large = (kiln("emit", "add", *PTX, "--set", f"tile.size={n}") for n in (1024, 4096))
    assert ".target sm_80" in small.stdout
    assert small.stdout != large.stdout
    assert "pinned by the spec" in small.stderr


def test_settings_of_one_object_add_up(kiln):
    settings = ["--set", "tile.threads=64", "--set", 'tile={"size": 1024}']
    [step] = kiln.json("emit", "add", *settings)["steps"]
    assert (step["threads"], step["tile"]["size"], step["tile_origin"]) == (64, 1024, "pinned")


def test_the_second_emit_needs_no_compiler(kiln):
    assert "/absent/libnvrtc.so" in kiln.refusal("emit", "add", *PTX, env=NO_NVRTC)
    first = kiln("emit", "add", *PTX)
    second = kiln("emit", "add", *PTX, "-v", env=NO_NVRTC)
    assert second.stdout == first.stdout
    assert len(second.stderr.splitlines()) > len(first.stderr.splitlines())


def test_an_unusable_cache_is_a_warning_for_emit_and_a_failure_for_compile(kiln):
    Path("file").touch()
    assert "kiln: warning: " in kiln("emit", "add", *PTX, "--cache", "file/cache").stderr
    done = kiln("compile", "add", "--arch", "sm_80", "--cache", "file/cache", status=1)
    assert "file/cache" in done.stderr


@pytest.mark.parametrize(
    "call",
    [
        ["--shape", "a=64x4096", "--shape", "b=4096", "--dtype", "f16"],
        ["--shape", "a=[64, 4096]", "--shape=b=(4096,)", "--dtype=FP16"],
        ["--workload", '{"dtype": "f16", "shapes": {"a": [64, 4096], "b": [4096]}}'],
        ["--workload", '{"dtype": "f64", "shapes": {"a": [64, 4096], "b": [4096]}}', "--dtype=f16"],
    ],
)
def test_ways_to_describe_a_call(kiln, call):
    assert kiln.json("emit", "add", *call)["workload"].startswith("f16 a=[64, 4096] b=[4096]")


def test_emit_takes_the_spec_s_first_workload(kiln, spec):
    path = spec("op", workloads=[{"dtype": "bf16", "shapes": {"x": [n]}} for n in (77, 88)])
    assert kiln.json("emit", path)["workload"].startswith("bf16 x=[77]")
    assert kiln.json("emit", path, "--dtype", "f64")["workload"].startswith("f64 x=[77]")


@pytest.mark.parametrize("call", [[], ["--shape=x=4"], ["--workload", '{"shapes": {"x": [4]}}']])
def test_a_dtype_is_ignored_or_refused_alike_for_every_kind_of_call(kiln, spec, call):
    plain = kiln.json("emit", "all_bool", *call)
    assert kiln.json("emit", "all_bool", *call, "--dtype=f16") == plain
    message = kiln.refusal("emit", spec("halves", dtypes=["f16"]), *call, "--dtype=f32")
    assert "kiln: --dtype f32: halves takes only f16" in message


def test_an_empty_call_has_no_kernel(kiln):
    done = kiln("emit", "abs", "--shape", "x=0")
    assert done.stdout == ""
    assert "runs no kernel" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ad"], '"add"'),
        (["add", "--arch", "sm_50"], "sm_50"),
        (["add", "--shape", "a=4", "--shape", "wrong=4"], 'kiln: --shape: unknown key "wrong"'),
        (["add", "--workload", '{ "wrong": 1}'], 'workload:1:3: unknown key "wrong"'),
        (["add", "--workload", '{ "wrong": 1}', "--dtype=f16"], '--workload: unknown key "wrong"'),
        (["add", "--workload", '{"shapes": ', "--dtype", "f16"], "workload"),
    ],
)
def test_emit_passes_on_a_refusal(kiln, words, cause):
    assert cause in kiln.refusal("emit", *words)


def test_compile_fills_the_cache_once(kiln, spec):
    path = spec("ops/twice", "2 * x")
    call = ["compile", "ops", "--arch", "sm_80,sm_90", "--dtype", "f32", "--cache", "shipped"]
    report = kiln.json(*call, "-j", "2")
    assert [(job["spec"], job["arch"]) for job in report["results"]] == [
        (path, "sm_80"),
        (path, "sm_90"),
    ]
    assert report["compiled"] == report["kernels"] > 2
    assert re.fullmatch(r"\d+\.\d+", report["oldest_driver"])

    lines = kiln(*call, "-j1").stdout.splitlines()
    count = report["results"][0]["kernels"]
    assert lines[0] == f"{path} for sm_80: {count} kernels, 0 compiled, {count} already cached"
    assert lines[-1] == f"oldest driver that will do: CUDA {report['oldest_driver']}"

    shipped = {**NO_NVRTC, "KILN_CACHE_PATH": "shipped"}
    assert ".entry" in kiln("emit", path, *PTX, "--dtype", "f32", env=shipped).stdout


def test_compile_goes_on_after_a_bad_spec(kiln, spec):
    specs = [spec("bad", "x +"), spec("good", dtypes=["f32"])]
    done = kiln("compile", *specs, "--arch", "sm_80", "--arch", "sm_86", "-j", "64", status=1)
    assert done.stderr.count("bad.json:") == 1
    assert "2 of 4 failed" in done.stderr
    assert "bad.json for sm_86: failed" in done.stdout
    assert re.search(r"good\.json for sm_86: (\d+) kernels, \1 compiled", done.stdout)


def test_compile_all_tries_every_builtin(kiln):
    report = kiln.json("compile", "--all", "--arch", "sm_90", env=NO_NVRTC, status=1)
    assert [job["spec"] for job in report["results"]] == [op["name"] for op in kiln.json("list")]
    assert all("/absent/libnvrtc.so" in job["error"] for job in report["results"])


def test_compile_needs_a_target(kiln):
    assert "needs a GPU or --arch" in kiln.refusal("compile", "add")
