"""The built-ins compile for every architecture, with the NVRTC that kiln finds and with version 12.

A shard is an even sample of all their kernels. KILN_TEST_FULL=1 takes them all.
KILN_TEST_NVRTC_12 names the older library; .ci/run installs one.
"""

import os
import re
from pathlib import Path

import pytest

SHARDS = 1 if os.environ.get("KILN_TEST_FULL") else 800
# Each job plans every kernel, which takes longer than compiling one shard of them.
JOBS = ["-j1"] if SHARDS > 1 else []
# With the first NVRTC that compiles every kernel for each.
ARCHS = {
    75: (12, 0),
    80: (12, 0),
    86: (12, 0),
    89: (12, 0),
    90: (12, 1),
    100: (12, 8),
    120: (12, 8),
}


@pytest.mark.parametrize("compiler", ["usual", "12"])
def test_the_builtins_compile(kiln, compiler):
    if compiler == "12":
        if not os.environ.get("KILN_TEST_NVRTC_12"):
            pytest.skip("KILN_TEST_NVRTC_12 is not set")
        kiln.env["KILN_NVRTC"] = os.environ["KILN_TEST_NVRTC_12"]
    nvrtc = kiln.json("info")["nvrtc"]
    assert nvrtc["problem"] is None
    assert compiler == "usual" or nvrtc["version"].startswith("12.")
    version = tuple(map(int, nvrtc["version"].split(".")))
    archs = [f"sm_{arch}" for arch, since in ARCHS.items() if version >= since]
    lacking = archs
    # By chance, a shard may hold none of an architecture's kernels.
    for shard in range(1, min(SHARDS, 5) + 1):
        target = ["--arch", ",".join(lacking), "--shard", f"{shard}/{SHARDS}"]
        kiln("compile", "--all", *target, *JOBS, timeout=7200)
        files = kiln.json("cache", "list")["files"]
        lacking = [arch for arch in archs if all(file["arch"] != arch for file in files)]
        if not lacking:
            break
    assert {file["arch"] for file in files} == set(archs)
    kiln("cache", "export", "--into", "ptx")
    for file in files:
        ptx = Path("ptx", f"{file['key']}.ptx").read_text()
        assert re.search(rf"^\.target {file['arch']}a?$", ptx, re.MULTILINE)
    assert all(file["cubin_bytes"] and file["nvrtc"] == nvrtc["version"] for file in files)
    print(f"NVRTC {nvrtc['version']}: {len(files)} kernels for {', '.join(archs)}")
