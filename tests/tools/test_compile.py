"""kiln compile at scale: the same bytes however the work is split, and going on after trouble."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}
# The first two share kernels, and so do the dtypes of the third.
SPECS = ["abs", "twin.json", "embedding"]
TARGETS = ["--arch", "sm_80,sm_90", "--dtype", "f16,bf16"]


@pytest.fixture(autouse=True)
def twin(kiln):
    Path("twin.json").write_text('{"kiln": 1, "extends": "abs"}')


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_nvrtc_gives_the_same_bytes_in_another_process_folder_and_order(kiln):
    call = ["compile", "--arch", "sm_90", "--dtype", "f16"]
    kiln(*call, "abs", "twin.json", "--cache", "first", "-j1")
    kiln(*call, "twin.json", "abs", "--cache", "other/second", "-j3", env={"TZ": "Asia/Tokyo"})
    assert contents("first") == contents("other/second") != {}


@pytest.mark.usefixtures("fake_nvrtc")
def test_neither_files_nor_report_depend_on_the_count_of_workers(kiln):
    one = kiln.json("compile", *SPECS, *TARGETS, "--cache", "one", "-j1")
    many = kiln.json("compile", *SPECS, *TARGETS, "--cache", "many", "-j7")
    assert one["results"] == many["results"]
    assert contents("one") == contents("many")
    assert one["compiled"] == len(contents("one")) < one["kernels"]


@pytest.mark.usefixtures("fake_nvrtc")
@pytest.mark.parametrize("first", [0, 1])
def test_shards_are_apart_and_merge_by_copying(kiln, first):
    kiln("compile", *SPECS, *TARGETS, "--cache", "whole")
    sizes = []
    for index in range(first, first + 3):
        shard = ["--shard", f"{index}/3", "--cache", index, "-j", index + 1]
        sizes.append(kiln.json("compile", *SPECS, *TARGETS, *shard)["compiled"])
        shutil.copytree(str(index), "merged", dirs_exist_ok=True)
    assert contents("merged") == contents("whole")
    assert sum(sizes) == len(contents("whole"))
    assert min(sizes) > 0


@pytest.mark.usefixtures("fake_nvrtc")
def test_two_spellings_of_an_architecture_are_one_target(kiln):
    report = kiln.json("compile", "abs", "--arch", "sm_90,sm_90a,sm_090")
    assert [job["arch"] for job in report["results"]] == ["sm_90"]


@pytest.mark.usefixtures("fake_nvrtc")
def test_a_second_run_writes_only_what_is_missing_or_damaged(kiln):
    kiln("compile", *SPECS, *TARGETS)
    whole = contents("cache")
    lost, damaged, *others = sorted(Path("cache").iterdir())
    files = [path.stat().st_ino for path in others]
    lost.unlink()
    damaged.write_bytes(whole[damaged.name][:-1])
    done = kiln("compile", *SPECS, *TARGETS)
    assert " 2 compiled, " in done.stdout.splitlines()[-2]
    assert f"{damaged.name} is damaged" in done.stderr
    assert contents("cache") == whole
    assert [path.stat().st_ino for path in others] == files


@pytest.mark.usefixtures("fake_nvrtc")
def test_ptx_only_strips_a_cache_with_no_compiler_and_a_plain_run_restores_it(kiln):
    call = ["compile", *SPECS, *TARGETS]
    kiln(*call, "--ptx-only", "--cache", "small")
    assert {
        file["cubin_bytes"] for file in kiln.json("cache", "list", "--cache", "small")["files"]
    } == {0}
    kiln(*call)
    whole = contents("cache")
    assert whole.keys() == contents("small").keys()
    assert kiln.json(*call, "--ptx-only", env=NO_NVRTC)["compiled"] == 0
    assert contents("cache") == contents("small") != whole
    assert kiln.json(*call)["compiled"] == len(whole)
    assert contents("cache") == whole


@pytest.mark.usefixtures("fake_nvrtc")
@pytest.mark.parametrize(
    ("variable", "cause"),
    [("FAKE_NVRTC_REJECTS", "the fake rejects this"), ("FAKE_NVRTC_DIES_ON", "died: Killed")],
)
def test_the_other_specs_go_on_when_the_compiler_fails_or_dies(kiln, variable, cause):
    call = ["compile", "abs", "embedding", "exp", "--arch", "sm_90", "-j2"]
    report = kiln.json(*call, env={variable: "embedding/"}, status=1)
    assert [job["ok"] for job in report["results"]] == [True, False, True]
    assert cause in report["results"][1]["error"]
    assert [job["compiled"] > 0 for job in kiln.json(*call)["results"]] == [False, True, False]


@pytest.mark.usefixtures("fake_nvrtc")
def test_the_other_specs_go_on_after_a_folder_with_none(kiln):
    Path("empty").mkdir()
    report = kiln.json("compile", "abs", "empty", "exp", "--arch", "sm_90", status=1)
    assert [job["ok"] for job in report["results"]] == [True, False, True]
    assert "no .json specs" in report["results"][1]["error"]


@pytest.mark.usefixtures("fake_nvrtc")
def test_it_makes_do_with_the_workers_that_it_can_start(kiln):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (12, 12))

    kiln("compile", "abs", "--arch", "sm_90", "-j", "40", preexec_fn=few_files)
    assert kiln.json("compile", "abs", "--arch", "sm_90")["compiled"] == 0


@pytest.mark.usefixtures("fake_nvrtc")
def test_what_every_worker_notices_is_said_once(kiln):
    done = kiln("compile", "add", "--arch", "sm_90", "--set", "tile.kernel=transpose", "-j4")
    assert done.stderr.count("passed over") == 1


@pytest.mark.usefixtures("fake_nvrtc")
def test_a_terminal_shows_progress_and_the_results_stay_clean(kiln):
    screen, terminal = pty.openpty()
    report = kiln.json("compile", "abs", "exp", "--arch", "sm_90", "-j1", stderr=terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert f"1 of 2 done, {report['results'][0]['compiled']} kernels compiled\r" in shown
    assert shown.endswith("\033[K")


@pytest.mark.usefixtures("fake_nvrtc")
def test_sixteen_commands_share_a_cold_cache_while_half_are_killed(kiln):
    call = ["compile", *SPECS, *TARGETS, "-j1"]
    options = {"env": kiln.env, "stdout": subprocess.DEVNULL, "start_new_session": True}
    racers = [subprocess.Popen([kiln.path, *call], **options) for _ in range(16)]
    for victim in racers[:7:-1]:
        os.killpg(victim.pid, signal.SIGKILL)
        time.sleep(0.005)
    statuses = [racer.wait() for racer in racers]
    assert statuses[:8] == [0] * 8
    assert -signal.SIGKILL in statuses
    kiln("cache", "verify")
    kiln(*call, "--cache", "calm")
    assert contents("calm").items() <= contents("cache").items()
