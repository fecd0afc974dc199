"""kiln compile at scale: the same bytes however the work is split, and going on after trouble."""

import contextlib
import json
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


def is_running(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def children_of(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rpartition(") ")[2].split()[1]) == parent:
                found.append(int(path.parent.name))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


@pytest.mark.usefixtures("fake_nvrtc")
def test_the_workers_end_with_the_command(kiln):
    call = [kiln.path, "compile", "--all", "--arch", "sm_80,sm_90", "-j2"]
    with subprocess.Popen(call, env=kiln.env, stdout=subprocess.DEVNULL) as command:
        assert wait_until(lambda: len(children_of(command.pid)) == 2)
        workers = children_of(command.pid)
        time.sleep(0.1)
        for worker in workers:  # as if in a long compile
            os.kill(worker, signal.SIGSTOP)
        command.terminate()
    ended = wait_until(lambda: not any(map(is_running, workers)))
    for worker in filter(is_running, workers):
        os.kill(worker, signal.SIGKILL)
    assert ended


@pytest.mark.usefixtures("fake_nvrtc")
def test_cubins_need_only_a_driver_of_nvrtcs_major_version(kiln):
    call, newer = ["compile", "abs", *TARGETS], {"FAKE_NVRTC_IS_12_5": "1"}
    last = kiln(*call, env=newer).stdout.splitlines()[-1]
    assert last == "oldest driver that will do: CUDA 12.0, and 12.5 for the PTX"
    report = kiln.json(*call, env=newer)
    assert (report["oldest_driver"], report["oldest_driver_for_ptx"]) == ("12.0", "12.5")
    assert kiln.json(*call, "--ptx-only", env=newer)["oldest_driver"] == "12.5"


@pytest.mark.usefixtures("fake_nvrtc")
def test_check_lists_the_calls_that_the_cache_lacks_and_changes_nothing(kiln):
    call = ["compile", "linear", "--arch", "sm_90", "--dtype", "bf16"]
    shapes = {"x": ["m", 1032], "weight": [3000, 1032]}
    ranged = [{"dtype": "bf16", "ranges": {"m": [1, 2048]}, "shapes": shapes}]
    wider = [*call, "--set", f"workloads={json.dumps(ranged)}"]
    empty = kiln.json(*call, "--check", status=1)
    assert empty["missing"] == empty["kernels"] > 0
    assert not Path("cache").exists()

    kiln(*call)
    before = contents("cache")
    kiln(*call, "--check", "--cache", "none", env={**NO_NVRTC, "KILN_CACHE_PATH": "cache"})
    report = kiln.json(*wider, "--check", status=1)
    lacking = [each["workload"] for each in report["results"][0]["missing_calls"]]
    assert len(lacking) == report["missing"] > 0
    assert json.dumps(lacking[0]) in kiln(*wider, "--check", status=1).stdout
    assert contents("cache") == before

    mended = kiln.json(*call, "--set", f"workloads={json.dumps(lacking)}")
    assert mended["compiled"] == report["missing"]
    kiln(*wider, "--check")
    min(Path("cache").iterdir()).write_bytes(b"damaged")
    assert kiln.json(*wider, "--check", status=1)["missing"] == 1


@pytest.mark.usefixtures("fake_nvrtc")
def test_workloads_only_builds_their_kernels_and_the_general_one(kiln):
    listed = [{"dtype": "bf16", "shapes": {"a": [4096, 4096], "b": [4096, 4096]}}]
    call = ["compile", "matmul", "--arch", "sm_90", "--dtype", "bf16"]
    assert kiln.json(*call, "--workloads-only", "--set", "workloads=[]")["compiled"] == 1
    call += ["--set", f"workloads={json.dumps(listed)}"]
    assert kiln.json(*call, "--workloads-only")["compiled"] >= 1
    kiln(*call, "--workloads-only", "--check")
    assert kiln.json(*call, "--check", status=1)["missing"] > 10
