"""A cache made with no GPU holds the fast kernel of each call that has a speed target.

A row that overrides fields of its built-in is another spec, and `kiln compile` gets the same
overrides.
"""

import json
import subprocess

import pytest
from benchmark_calls import barred_calls, settings

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}
CALLS = barred_calls()


@pytest.mark.usefixtures("fake_nvrtc")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("op", "fields", "call"), [pytest.param(*c[1:], id=c[0]) for c in CALLS])
def test_the_fast_kernel_is_precompiled(kiln, arch, op, fields, call):
    spec = [op, *settings(fields), "--arch", arch]
    kiln("compile", *spec, "--dtype", call["dtype"], "-j1")
    emit = ["emit", *spec, "--stage", "ptx", "--workload", json.dumps(call)]
    report = subprocess.run(
        [kiln.path, *emit, "--json"], env=kiln.env | NO_NVRTC, capture_output=True, check=False
    )
    assert report.returncode == 0, f'add this to the "workloads" of {op}: {json.dumps(call)}'
    steps = json.loads(report.stdout)["steps"]
    assert steps
    assert all(step["kernel"] != "general" for step in steps)
