"""kiln check, list and info, and --set."""

import json
import os
import re
from pathlib import Path

import pytest


def test_every_builtin_is_listed_and_passes_the_check(kiln):
    names = [line.split()[0] for line in kiln("list").stdout.splitlines()]
    assert {"add", "swiglu", "embedding", "scatter_rows"} <= set(names)
    assert names == sorted(names) == [op["name"] for op in kiln.json("list")]
    assert kiln("check", "--all").stdout.splitlines() == [f"{name}: ok" for name in names]


def test_list_describes_one_op(kiln, spec):
    path = spec(
        "scale",
        "where(mask, fill, x * factor)",
        description="Scales what is not masked.",
        dtypes=["f16", "f32"],
        inputs=[{"name": "x"}, {"name": "mask", "dtype": "u8"}],
        scalars=[{"name": "factor", "default": 0.1}, {"name": "fill"}],
    )
    assert kiln("list", path).stdout.splitlines() == [
        "scale: Scales what is not masked.",
        "family: elementwise",
        "dtypes: f16, f32",
        "operands:",
        "  x       input     the call's dtype",
        "  mask    input     u8",
        "  out     output    the call's dtype",
        "  factor  scalar    default 0.1",
        "  fill    scalar    required",
    ]
    operands = kiln.json("list", path)["operands"]
    assert operands[0] == {
        "name": "x",
        "role": "input",
        "optional": False,
        "dtypes": ["f16", "f32"],
    }
    assert operands[3] == {"name": "factor", "role": "scalar", "optional": True, "default": 0.1}


def test_check_locates_each_error_and_goes_on(kiln, spec):
    Path("bad.json").write_text('{\n  "kiln": 1,\n  "extends": "add",\n  "tiles": {}\n}\n')
    specs = ["bad.json", "absent.json", spec("good")]
    done = kiln("check", *specs, status=1)
    assert done.stdout == "good.json: ok\n"
    errors = done.stderr.splitlines()
    assert re.match(r"bad\.json:4:3: .*tiles", errors[0])
    assert "absent.json" in errors[1]
    assert kiln.json("check", *specs, status=1) == [
        {"spec": "bad.json", "ok": False, "error": errors[0]},
        {"spec": "absent.json", "ok": False, "error": errors[1]},
        {"spec": "good.json", "ok": True},
    ]


def test_a_folder_stands_for_the_specs_under_it(kiln, spec):
    for name in ("ops/b", "ops/a/deep", "ops/.hidden"):
        spec(name)
    for name in ("schema.json", "notes.txt"):
        Path("ops", name).write_text("{}")
    Path("ops/loop").symlink_to(".")
    os.mkfifo("ops/pipe.json")
    Path("ops/link.json").symlink_to("pipe.json")
    done = kiln("check", "ops/", "ops/b.json", "ops/a", timeout=20)
    assert done.stdout == "ops/a/deep.json: ok\nops/b.json: ok\n"


def test_a_folder_with_no_specs_fails_unless_a_builtin_has_its_name(kiln):
    for name in ("empty", "add"):
        Path(name).mkdir()
    assert "no .json specs" in kiln.refusal("check", "empty")
    assert kiln("check", "add").stdout == "add: ok\n"


def test_check_goes_on_after_a_folder_with_no_specs(kiln):
    Path("empty").mkdir()
    assert kiln.json("check", "add", "empty", "sub", status=1) == [
        {"spec": "add", "ok": True},
        {"spec": "empty", "ok": False, "error": "the folder empty has no .json specs"},
        {"spec": "sub", "ok": True},
    ]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read any folder")
def test_check_goes_on_after_a_folder_that_it_cannot_read(kiln, spec):
    spec("ops/z")
    Path("ops/locked").mkdir(mode=0)
    done = kiln("check", "ops", "add", status=1)
    Path("ops/locked").rmdir()
    assert done.stdout == "ops/z.json: ok\nadd: ok\n"
    assert done.stderr == "cannot read ops/locked: Permission denied\n"


def test_list_goes_on_past_the_builtins_that_an_override_does_not_suit(kiln):
    done = kiln("list", "--set", "out_of_range=clamp", "--json", status=1)
    listed = [op["name"] for op in json.loads(done.stdout)]
    refused = re.findall(r"^kiln: (\w+): ", done.stderr, re.MULTILINE)
    assert "embedding" in listed
    assert "add" in refused
    assert sorted(listed + refused) == [op["name"] for op in kiln.json("list")]


def test_set_takes_json_bare_words_and_null(kiln, spec):
    path = spec("op", description="old", dtypes=["f32"])
    words = 'say "a=b" \\ caf\u00e9'
    op = kiln.json("list", path, "--set", f"description={words}", "--set", 'dtypes=["f64"]')
    assert (op["description"], op["dtypes"]) == (words, ["f64"])
    op = kiln.json("list", path, "--set", "description=1", "--set", "description=null")
    assert op["description"] == ""


def test_set_keeps_every_digit(kiln, spec):
    scalars = 'scalars=[{"name": "s", "default": 0.30000000000000004}]'
    assert kiln.json("list", spec("op"), "--set", scalars)["operands"][-1]["default"] == 0.1 + 0.2


def test_a_bad_override_is_named(kiln):
    assert "thraeds" in kiln.refusal("check", "add", "--set", "tile.thraeds=128")


def test_info_reports_what_is_missing_and_succeeds(kiln):
    env = {"KILN_NVRTC": "/absent/libnvrtc.so", "KILN_CACHE_PATH": "shipped"}
    report = kiln.json("info", "--cache", "mine", env=env)
    assert report["version"] == kiln("--version").stdout.split()[1]
    assert report["gpus"] == []
    assert report["nvrtc"]["version"] is None
    assert "/absent/libnvrtc.so" in report["nvrtc"]["problem"]
    assert report["cache_dir"].endswith("mine")
    assert report["cache_path"].endswith("shipped")
    text = kiln("info", "--cache", "mine", env=env).stdout
    for part in (report["driver"]["problem"], report["nvrtc"]["problem"], report["cache_dir"]):
        assert part in text
