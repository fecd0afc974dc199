"""The built-ins compile for every architecture, with the NVRTC that kiln finds and with version 12.

A shard is an even sample of all their kernels. KILN_TEST_FULL=1 takes them all.
KILN_TEST_NVRTC_12 names the older library; .ci/run installs one.
"""

import os

import pytest

SAMPLE = [] if os.environ.get("KILN_TEST_FULL") else ["--shard", "1/400"]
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
    kiln("compile", "--all", "--arch", ",".join(archs), *SAMPLE, timeout=7200)
    files = kiln.json("cache", "list")["files"]
    assert {file["arch"] for file in files} <= set(archs)
    assert len(files) >= len(archs)
    assert all(file["cubin_bytes"] and file["nvrtc"] == nvrtc["version"] for file in files)
    print(f"NVRTC {nvrtc['version']}: {len(files)} kernels for {', '.join(archs)}")
