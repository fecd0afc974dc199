"""kiln cache."""

import os
import time
from pathlib import Path

import pytest

DAY = 86400
TEMPORARY = ".kiln-12-0-345.tmp"
STRANGERS = ["notes.txt", "my.kiln", f"{'a' * 31}.kiln", f"{'A' * 32}.kiln", f"{'a' * 32}.kiln.bak"]
STRANGERS += [".kiln-mine.tmp", f"{TEMPORARY}~", f"below/{'a' * 32}.kiln", f"{'b' * 32}.kiln/file"]


@pytest.fixture
def entries(kiln, fake_nvrtc):
    kiln("compile", "abs", "add", "--arch", "sm_80,sm_90", "--dtype", "f16")
    return sorted(Path("cache").iterdir())


def names():
    return {str(path.relative_to("cache")) for path in Path("cache").rglob("*") if path.is_file()}


def add_file(name, idle_seconds=0):
    path = Path("cache", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    make_idle(path, idle_seconds)
    return path


def make_idle(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_list_shows_each_entrys_spec_tile_architecture_and_compiler(kiln, entries):
    report = kiln.json("cache", "list")
    assert sorted(Path(file["path"]).name for file in report["files"]) == [e.name for e in entries]
    assert report["whole"] == len(entries)
    assert report["bytes"] == sum(entry.stat().st_size for entry in entries)

    [step] = kiln.json("emit", "add", "--arch", "sm_80", "--dtype", "f16")["steps"]
    files = kiln.json("cache", "export", "add", "--arch", "sm_80")["files"]
    [file] = [file for file in files if file["ptx"].endswith(step["cuda"])]
    assert (file["spec"], file["dtype"], file["arch"]) == ("add", "f16", "sm_80")
    assert (file["tile"], file["nvrtc"]) == (step["tile"], "12.0")
    [line, _total] = kiln("cache", "list", file["key"][:8]).stdout.splitlines()
    assert line.split()[:7] == [
        file["key"][:12],
        "add",
        "f16",
        "sm_80",
        "NVRTC",
        "12.0",
        "PTX+cubin",
    ]
    assert line.endswith(f'"threads":{step["threads"]}}}')


def test_export_gives_the_ptx_that_emit_does(kiln):
    ptx = kiln("emit", "add", "--arch", "sm_80", "--stage", "ptx").stdout
    [entry] = Path("cache").iterdir()
    assert kiln("cache", "export", entry.stem).stdout == ptx
    assert kiln("cache", "export", "add").stdout == ptx
    kiln("cache", "export", "--into", "out")
    assert Path("out", f"{entry.stem}.ptx").read_text() == ptx


def test_export_does_not_count_a_temporary_file_as_an_entry(kiln, fake_nvrtc):
    add_file(TEMPORARY)
    assert "no such entry" in kiln.refusal("cache", "export")
    ptx = kiln("emit", "add", "--arch", "sm_80", "--stage", "ptx").stdout
    assert kiln("cache", "export").stdout == ptx


def test_export_says_why_it_cannot(kiln, entries):
    assert "name one by its key" in kiln.refusal("cache", "export", "add")
    assert "no such entry" in kiln.refusal("cache", "export", "sub")
    assert "cannot write" in kiln.refusal("cache", "export", "--into", entries[0])
    entries[0].write_bytes(b"")
    assert "shorter than a header" in kiln.refusal("cache", "export", entries[0].stem)


def test_verify_names_each_kind_of_damage_and_prune_deletes_just_that(kiln, entries):
    assert kiln.json("cache", "verify")["files"] == []
    damage = {
        "it is cut short": lambda whole: whole[:-1],
        "its checksum is wrong": lambda whole: whole[:99] + b"\xff" + whole[100:],
        "it does not start as an entry does": lambda whole: b"k" + whole[1:],
        "it holds the kernel of another key": lambda _: entries[-1].read_bytes(),
    }
    for entry, change in zip(entries, damage.values(), strict=False):
        entry.write_bytes(change(entry.read_bytes()))
    report = kiln.json("cache", "verify", status=1)
    assert [file["problem"] for file in report["files"]] == list(damage)
    assert (
        f"{entries[0].name}: damaged: it is cut short" in kiln("cache", "verify", status=1).stdout
    )
    kiln("cache", "prune")
    assert sorted(Path("cache").iterdir()) == entries[len(damage) :]


def test_verify_fails_for_what_is_not_there(kiln, entries):
    kiln("cache", "verify", "add", "abs", "--arch", "sm_80,sm_90")
    assert "no entry for ad" in kiln.refusal("cache", "verify", "abs", "ad")
    assert "no entry for sm_75" in kiln.refusal("cache", "verify", "--arch", "sm_75,sm_90")
    assert "such as sm_90" in kiln("cache", "clear", "--arch", "sm_9O", status=2).stderr


@pytest.mark.parametrize("choice", [["abs"], ["--arch=sm_90"], ["add", "--arch=sm_80a"]])
def test_damage_may_be_of_any_spec_and_architecture(kiln, entries, choice):
    entries[0].write_bytes(entries[0].read_bytes()[:-1])
    [file] = kiln.json("cache", "verify", *choice, status=1)["files"]
    assert (Path(file["path"]).name, file["state"]) == (entries[0].name, "damaged")
    assert "no entry for sub" in kiln("cache", "verify", "sub", *choice, status=1).stderr
    assert "no entry for sm_75" in kiln("cache", "verify", "--arch=sm_75", status=1).stderr
    kiln("cache", "verify", entries[1].stem)
    kiln("cache", "prune", *choice)
    assert sorted(Path("cache").iterdir()) == entries[1:]


def test_an_unchecked_file_fails_any_spec_and_is_not_pruned_as_its(kiln, entries):
    entries[0].unlink()
    with entries[0].open("wb") as too_large:
        too_large.truncate((256 << 20) + 1)
    assert kiln.json("cache", "verify", "abs", "--arch=sm_90", status=1)["unchecked"] == 1
    kiln("cache", "prune", "abs", "--max-size=0")
    assert entries[0].exists()


@pytest.mark.usefixtures("entries")
@pytest.mark.parametrize("action", ["verify", "export"])
def test_a_spec_whose_kernels_go_by_another_name_is_told_so(kiln, action):
    Path("zabs.json").write_text('{"kiln": 1, "extends": "abs"}')
    kiln("compile", "zabs.json", "--arch", "sm_90", "--dtype", "f16")
    assert "several specs share goes by only one" in kiln.refusal("cache", action, "zabs")


def test_a_temporary_file_is_no_damage_and_is_pruned_once_abandoned(kiln, entries):
    fresh, abandoned = add_file(TEMPORARY), add_file(".kiln-9-9-9.tmp", DAY)
    assert kiln.json("cache", "verify")["unfinished"] == 2
    kiln("cache", "prune", "--max-size", "0")
    assert (fresh.exists(), abandoned.exists(), entries[0].exists()) == (True, False, False)


@pytest.mark.parametrize("action", [["clear"], ["prune", "--max-size=0", "--older-than=0h"]])
def test_only_what_kiln_wrote_is_deleted(kiln, entries, action):
    for name in STRANGERS:
        add_file(name, DAY)
    add_file(TEMPORARY, DAY)
    entries[0].rename("elsewhere")
    entries[0].symlink_to("../elsewhere")
    os.mkfifo(f"cache/{'c' * 32}.kiln")
    before = names()
    assert "would delete" in kiln("cache", *action, "--dry-run").stdout
    assert names() == before
    assert "it is a link" in kiln("cache", *action).stderr
    assert names() == {*STRANGERS, entries[0].name}
    assert Path(f"cache/{'c' * 32}.kiln").is_fifo()


@pytest.mark.usefixtures("entries")
def test_clear_takes_a_spec_and_an_architecture(kiln):
    kiln("cache", "clear", "add", "--arch", "sm_90")
    left = {(file["spec"], file["arch"]) for file in kiln.json("cache", "list")["files"]}
    assert left == {("abs", "sm_80"), ("abs", "sm_90"), ("add", "sm_80")}


def test_prune_takes_the_least_recently_used_and_looking_is_no_use(kiln, entries):
    for days, entry in enumerate(entries):
        make_idle(entry, (days + 0.5) * DAY)
    os.utime(entries[-1], (time.time(), 0))
    kiln("cache", "verify")
    kiln("cache", "prune", "--older-than", "1w")
    assert names() == {entry.name for entry in [*entries[:7], entries[-1]]}
    kept = [*entries[:2], entries[-1]]
    room = sum(entry.stat().st_size for entry in kept)
    assert kiln.json("cache", "prune", "--max-size", f"{room / 1024}K")["bytes"] == room
    assert names() == {entry.name for entry in kept}


def test_a_folder_that_was_never_made_is_empty_but_does_not_verify(kiln):
    assert kiln.json("cache", "list")["files"] == []
    assert "deleted 0 of 0" in kiln("cache", "clear").stdout
    assert "No such file" in kiln.refusal("cache", "verify")
    assert "no cache folder" in kiln.refusal("cache", "clear", "--cache=")
    assert not Path("cache").exists()
    Path("cache").touch()
    assert "Not a directory" in kiln.refusal("cache", "list")
