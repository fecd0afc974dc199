"""kiln tune, mostly on the device of tests/tune/scripted.h, where a script gives the times."""

import json
import os
import pty
import re
import struct
from html.parser import HTMLParser
from pathlib import Path

import pytest

SIZES = {"size": [256, 512, 1024, 2048]}  # the planner's choice is 1024
CALL = {"shapes": {"x": [4096]}}


@pytest.fixture(autouse=True)
def _hide_the_fake_driver(kiln):
    """Meson puts the folder of every library that a test depends on in the search path."""
    fake = str(Path(os.environ["KILN_FAKE_DRIVER"]).parent)
    folders = kiln.env.get("LD_LIBRARY_PATH", "").split(":")
    kiln.env["LD_LIBRARY_PATH"] = ":".join(folder for folder in folders if folder != fake)


@pytest.fixture
def tuner(kiln):
    kiln.path = os.environ["KILN_SCRIPTED_CLI"]
    kiln.env |= {"KILN_NVRTC": os.environ["KILN_FAKE_NVRTC"], "SCRIPT": "'size': 512=8;"}
    return kiln


@pytest.fixture
def op(spec):
    return spec("op", "x + 1", tune=SIZES, workloads=[CALL])


def tuned_sizes(path):
    return [entry["tile"]["size"] for entry in json.loads(Path(path).read_text()).get("tuned", [])]


def by_size(result):
    return {each["tile"]["size"]: each for each in result["candidates"]}


def test_the_winner_is_shown_saved_and_then_used(tuner, op):
    assert re.sub(r"in [\d.]+ s", "in T s", tuner("tune", op).stdout) == (
        "f32 x=[4096]\n"
        "  default     10.00 us  kernel=stream size=1024 threads=256 (planner)\n"
        "  winner       8.00 us  kernel=stream size=512 threads=256\n"
        "  gain     20.0% less time, with a noise of 1.0%\n"
        "  tried    4 of 4 candidates in T s\n"
        "wrote 1 entry to op.json\n"
    )
    assert '"size": 512, "threads": 256} (tuned for' in tuner("emit", op, "--arch=sm_90").stderr
    assert "op.json is up to date" in tuner("tune", op).stdout

    tuner("compile", op, "--arch=sm_90", "--dtype=f32", "--cache=shipped")
    timed = tuner("bench", op, "--cache=shipped", "--strict", env={"KILN_NVRTC": "absent"}).stdout
    assert "8.00 us" in timed
    assert "(tuned for" in timed


def test_workloads_of_the_command_line_gather_in_one_file(tuner):
    tuner("tune", "relu", "--shape", "x=64x64", "--dtype", "f16,f32", "-o", "mine.json")
    tuner("tune", "relu", "--workload", '{"shapes": {"x": [9]}}', "--output=mine.json")
    written = json.loads(Path("mine.json").read_text())
    assert list(written) == ["kiln", "extends", "tuned"]
    assert [entry["workload"] for entry in written["tuned"]] == [
        {"dtype": "f16", "shapes": {"x": [64, 64]}},
        {"dtype": "f32", "shapes": {"x": [64, 64]}},
        {"dtype": "f32", "shapes": {"x": [9]}},
    ]


def test_calls_that_a_dtype_makes_the_same_count_once(tuner, spec):
    op = spec("op", "x + 1", tune=SIZES, workloads=[{**CALL, "dtype": t} for t in ("f32", "bf16")])
    for command in ("bench", "tune"):
        results = tuner.json(command, op, "--dtype=f16,f64")["results"]
        assert [each["workload"] for each in results] == ["f16 x=[4096]", "f64 x=[4096]"]


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({"dtype": "f32", "strides": {"x": [1]}, "scalars": {"s": "nan"}}, 1),
        ({"dtype": "f16"}, 2),
        ({"shapes": {"x": [1, 64]}}, 2),
        ({"strides": {"x": [2]}}, 2),
        ({"offsets": {"x": 1}}, 2),
        ({"values": {"x": [1, 3]}}, 2),
        ({"values": {"x": [1, 2, 3]}}, 2),
        ({"scalars": {"s": 2}}, 2),
    ],
)
def test_calls_that_differ_in_any_way_are_both_timed(tuner, spec, change, count):
    call = {"shapes": {"x": [64]}, "values": {"x": [1, 2]}, "scalars": {"s": "nan"}}
    op = spec("op", "x + s", scalars=[{"name": "s"}], workloads=[call, call | change])
    assert len(tuner.json("bench", op)["results"]) == count


def test_the_search_outlives_faults_hangs_and_crashes(tuner, spec):
    calls = [CALL, {"shapes": {"x": [8192]}}]
    op = spec("op", "x + 1", tune={"size": [128, 256, 512, 2048, 4096, 8192]}, workloads=calls)
    script = "'size': 256=fault;'size': 512=hang;'size': 2048=crash;'size': 4096=9;8192=wrong;"
    env = {"SCRIPT": script, "UNCOMPILABLE": "THREADS = 128;"}
    done = tuner("tune", op, "--timeout=0.5", "--json", env=env)
    for result in json.loads(done.stdout)["results"]:
        found = by_size(result)
        states = {size: each["state"] for size, each in found.items() if size != 1024}
        assert states == {
            **dict.fromkeys([256, 512, 2048], "faulted"),
            **{128: "failed", 4096: "finalist", 8192: "wrong"},
        }
        assert "an illegal address" in found[256]["problem"]
        assert "ended by a signal" in found[2048]["problem"]
    assert "size=512 threads=256: faulted: it hung: no result in 0.5 s" in done.stderr
    assert tuned_sizes(op) == [4096, 4096]


def test_a_compiler_that_crashes_loses_nothing(tuner, spec):
    op = spec("op", "x + 1", tune={"size": [512, 128]}, workloads=[CALL])
    done = tuner("tune", op, "-j2", env={"FATAL": "THREADS = 128;"})
    assert "finishing with the best so far" in done.stderr
    assert tuned_sizes(op) == [512]


def test_the_search_outlives_a_compile_that_hangs(tuner, spec):
    """On one thread, the winner's compile waits behind the one that hangs."""
    op = spec("op", "x + 1", tune={"size": [128, 256]}, workloads=[CALL])
    for threads, hung, winner in [(128, 128, 256), (256, 256, 128)]:
        env = {"ENDLESS": f"THREADS = {threads};", "SCRIPT": "'size': 128=8;'size': 256=9;"}
        line = ["tune", op, "-j1", "--compile-timeout=1", "--cache", threads, "-o", f"{hung}.json"]
        (result,) = tuner.json(*line, env=env)["results"]
        found = by_size(result)[hung]
        assert (found["state"], result["finished"]) == ("failed", True)
        assert found["problem"] == "the compiler hung: no result in 1 s"
        assert tuned_sizes(f"{hung}.json") == [winner]


def test_a_compile_that_hangs_does_not_outlast_the_budget(tuner, spec):
    calls = [CALL, {"shapes": {"x": [8192]}}]
    op = spec("op", "x + 1", tune={"size": [512, 128]}, workloads=calls)
    done = tuner("tune", op, "-j2", "--budget=4", env={"ENDLESS": "THREADS = 128;"}, timeout=30)
    assert done.stdout.count("20.0% less time") == 1  # The second starts from the first's winner.
    assert done.stdout.count("cut short") == 2
    assert "wrote 2 entries" in done.stdout
    assert tuned_sizes(op) == [512, 512]


def test_a_dry_run_names_the_compile_that_hangs(tuner, spec):
    op = spec("op", "x + 1", tune={"size": [128]}, workloads=[CALL])
    line = ["tune", op, "--dry-run", "--arch=sm_90", "--compile-timeout=1"]
    done = tuner(*line, status=1, env={"ENDLESS": "THREADS = 128;"})
    assert "size=128 threads=128: failed: the compiler hung" in done.stderr


def test_an_interrupt_keeps_what_has_been_found(tuner, spec):
    op = spec("op", "x + 1", tune=SIZES, workloads=[CALL, {"shapes": {"x": [64]}}])
    done = tuner("tune", op, "-j1", status=1, env={"SCRIPT": "'size': 256=interrupt;"})
    assert "interrupted" in done.stderr
    assert "2 of 4 candidates" in done.stdout
    assert "cut short" in done.stdout
    assert tuned_sizes(op) == [256]


def test_a_spent_budget_leaves_the_default(tuner, op):
    (result,) = tuner.json("tune", op, "--budget=1e-6")["results"]
    assert (len(result["candidates"]), result["finished"]) == (1, False)
    assert tuned_sizes(op) == [1024]


def test_a_workload_that_fails_does_not_stop_the_next(tuner, spec):
    op = spec("op", "x + 1", tune=SIZES, workloads=[{"shapes": {"x": [0]}}, CALL])
    assert "nothing to tune" in tuner("tune", op, status=1).stderr
    assert tuned_sizes(op) == [512]


def test_a_terminal_is_shown_the_time_left(tuner, op):
    screen, terminal = pty.openpty()
    tuner("tune", op, "--timeout=0.4", stderr=terminal, env={"SCRIPT": "'size': 512=hang;"})
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"\d of 4 candidates, best 10.00 us, about \d+ s left\r", shown)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_the_report_plots_every_candidate_and_keeps_text_as_text(tuner, spec):
    name = "<script>alert('$&')</script>"
    space = {"size": [512, 1024], "threads": [64, 128]}
    op = spec("op", "x + 1", tune=space, workloads=[CALL])
    line = ["tune", op, "--report=page.html", f"--set=name={json.dumps(name)}"]
    tuner(*line, env={"UNCOMPILABLE": "THREADS = 64;"})
    page = Page("page.html")
    assert name in page.text
    assert "the script forbids <THREADS = 64;>" in page.text
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    # Two parameters vary, and of the five candidates two failed and have crosses.
    assert (page.tags.count("svg"), page.tags.count("circle")) == (2, 2 * 3)
    assert page.tags.count("title") == 1 + 2 * 5


@pytest.mark.parametrize("base", ["base.json", "base", "base.html"])
def test_the_report_replaces_no_spec_that_is_extended(tuner, op, base):
    before = Path(op).rename(base).read_text()
    Path("child.json").write_text(json.dumps({"kiln": 1, "extends": base}))
    tuner.refusal("tune", "child.json", "--dry-run", "--arch=sm_90", "--report", base, status=2)
    assert Path(base).read_text() == before


def test_the_report_does_not_follow_a_link_to_the_new_spec(tuner, op):
    Path("page.html").symlink_to("mine.json")
    tuner("tune", op, "-o", "mine.json", "--report=page.html", status=1)
    assert tuned_sizes("mine.json") == [512]


@pytest.mark.parametrize("old", ["", "\n<!DOCTYPE HTML>old", "<html>old"])
def test_the_report_replaces_a_page_and_keeps_its_mode(tuner, op, old):
    page = Path("page.html")
    page.write_text(old)
    page.chmod(0o600)
    tuner("tune", op, "--report", page)
    assert "Tuning op" in Page(page).text
    assert page.stat().st_mode & 0o777 == 0o600


def test_links_to_files_that_are_yet_to_be_made_are_followed(tuner, op):
    Path("below").mkdir()
    for name in ("page.html", "mine.json"):
        Path(name).symlink_to(f"below/{name}")
    tuner("tune", op, "-o", "mine.json", "--report=page.html")
    assert "Tuning op" in Page("below/page.html").text
    assert tuned_sizes("below/mine.json") == [512]
    tuner("check", "mine.json", "below/mine.json")


def test_the_report_may_follow_the_summary_on_standard_output(tuner, op):
    with open("log", "w") as log:
        tuner("tune", op, "--report=/dev/stdout", stdout=log)
    assert re.fullmatch(r"f32 x=.*<!doctype html>.*</html>\n", Path("log").read_text(), re.DOTALL)


def test_a_dry_run_needs_no_gpu_and_finds_spills(kiln, spec):
    op = spec("op", family="rowwise", expr="x / row_sum(x)", tune={"unroll": [16]})
    before = Path(op).read_text()
    line = ["tune", op, "--dry-run", "--arch=sm_90", "--shape=x=64x1024", "--dtype=f64"]
    (result,) = kiln.json(*line, "--set=tile.threads=1024")["results"]
    usual, unrolled = result["candidates"]
    assert 0 < usual["registers"] <= unrolled["registers"] <= 64
    assert usual["spill_bytes"] == 0 < unrolled["spill_bytes"]
    assert usual["shared_bytes"] > 0
    assert Path(op).read_text() == before


def test_a_dry_run_lists_what_it_had_no_time_to_compile(tuner):
    lines = tuner("tune", "relu", "--dry-run", "--arch=sm_80", "--budget=1e-6").stdout.splitlines()
    assert lines[1].split() == ["registers", "shared", "bytes", "spill", "bytes", "tile"]
    assert lines[2].endswith("kernel=stream size=1024 threads=256 (default)")
    assert lines[3].split()[:3] == ["-", "0", "-"]
    assert f"compiled 1 of {len(lines) - 4} candidates" in lines[-2]


def test_the_search_keeps_to_the_rules_of_the_driver(kiln, spec):
    """The fake driver runs no kernel, so this op's result is what the tuner fills outputs with."""
    (poison,) = struct.unpack("f", b"\x7b" * 4)
    call = {"shapes": {"out": [5_500_000]}}  # with the fake's L2, a lap fits its small graphs
    op = spec("op", repr(poison), inputs=[], tune={"threads": [128]}, workloads=[call])
    folder = str(Path(os.environ["KILN_FAKE_DRIVER"]).parent)
    env = {"LD_LIBRARY_PATH": folder, "KILN_NVRTC": os.environ["KILN_FAKE_NVRTC"]}
    report = kiln.json("tune", op, env=env)
    assert report["gpu"] == "Fake GPU 0"
    assert [each["state"] for each in report["results"][0]["candidates"]] == ["finalist"] * 2


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("add", 2, "add is built in, so its winners need a file"),
        ("op.json --arch sm_90", 2, "--arch is for --dry-run"),
        ("op.json --device cpu", 2, "needs a GPU"),
        ("op.json --budget soon", 2, "want a number of seconds"),
        ("op.json --report ./op.json", 2, "would replace the spec"),
        ("op.json --report absent/page.html", 1, "cannot write absent/page.html"),
        ("op.json --report absent/", 1, "cannot write absent/"),
        ("op.json --report .", 1, "Is a directory"),
        ("op.json -o new --report ./new", 2, "would replace the spec"),
        ("op.json --report new.JSON", 2, "the report is HTML"),
        ("op.json --shape y=4", 1, 'unknown key "y"'),
        ("/dev/null --dry-run", 1, "not a regular file"),
        ("op.json", 1, "tune needs a GPU"),
    ],
)
def test_what_cannot_work_is_refused_at_once(kiln, op, line, status, cause):
    before = Path(op).read_text()
    assert cause in kiln.refusal("tune", *line.split(), status=status)
    assert Path(op).read_text() == before


def test_without_a_compiler_it_says_so(tuner, op):
    assert "tuning needs a compiler" in tuner.refusal("tune", op, env={"KILN_NVRTC": "absent"})
