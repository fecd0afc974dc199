"""On a GPU: a cache that was made without one serves the built-ins, with no NVRTC and no writing.

One built-in stands for each family, in one dtype. KILN_TEST_FULL=1 takes them all.
"""

import ctypes
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from benchmark_calls import barred_calls, settings

from conftest import Command
from kiln import Context, _library, load

FULL = bool(os.environ.get("KILN_TEST_FULL"))
DTYPES = [] if FULL else ["--dtype=bf16"]
CORES = min(len(os.sched_getaffinity(0)), 16)
HOUR = 3600


class Shipment:
    """A read-only cache, which a command that sees no GPU fills."""

    def __init__(self, command_path, folder, target):
        self.command, self.folder, self.target = Command(command_path, folder), folder, target
        self.env = {"KILN_NVRTC": "/absent/libnvrtc.so", "KILN_CACHE_DIR": str(folder)}

    def set_writable(self, writable):
        for path in [self.folder, *self.folder.iterdir()] if self.folder.exists() else []:
            path.chmod((0o555 if path.is_dir() else 0o444) | (0o200 if writable else 0))

    def add(self, *specs):
        self.set_writable(True)
        with ThreadPoolExecutor(CORES) as pool:
            list(
                pool.map(
                    lambda spec: self.command("compile", *spec, *self.target, timeout=HOUR), specs
                )
            )
        self.set_writable(False)

    def snapshot(self):
        """Permissions do not bind root, so this shows that nothing was written."""
        return {path: path.stat().st_mtime_ns for path in [self.folder, *self.folder.iterdir()]}


@pytest.fixture(params=["own", "ptx-only", "sm_80"])
def shipment(request, command_path, gpu, tmp_path_factory):
    """KILN_TEST_CACHES names a folder in which the three may have been filled beforehand."""
    kind = request.param
    if kind == "sm_80" and int(gpu["arch"][3:]) < 90:
        pytest.skip("needs a GPU that has no use for sm_80's cubins")
    root = Path(os.environ.get("KILN_TEST_CACHES") or tmp_path_factory.getbasetemp()).resolve()
    target = ["--arch", "sm_80" if kind == "sm_80" else gpu["arch"]]
    if kind == "ptx-only":
        target.append("--ptx-only")
        if (root / "own").exists() and not (root / kind).exists():
            shutil.copytree(root / "own", root / kind)
    made = Shipment(command_path, root / kind, target)
    yield made
    made.set_writable(True)


def test_every_builtin_verifies_on_awkward_calls(kiln, shipment):
    ops = kiln.json("list")
    names = [op["name"] for op in (ops if FULL else {op["family"]: op for op in ops}.values())]
    shipment.add([*(["--all"] if FULL else names), *DTYPES])
    before = shipment.snapshot()

    def verify(part):
        return kiln.json("verify", *part, *DTYPES, env=shipment.env, timeout=HOUR)["results"]

    parts = [names[start::CORES] for start in range(min(CORES, len(names)))]
    with ThreadPoolExecutor(CORES) as pool:
        results = [result for part in pool.map(verify, parts) for result in part]
    assert sorted(result["spec"] for result in results if result["calls"]) == sorted(names)
    assert shipment.snapshot() == before
    print(f"{len(results)} built-ins, {sum(result['calls'] for result in results)} calls")


def prepare(context, name, fields, call):
    """The binding has no use for workloads, so this goes to the C functions."""
    library, workload, count = _library.library(), ctypes.c_void_p(), ctypes.c_size_t()
    op = load(name, context=context, **fields)
    handle, text = op._handle(context), json.dumps(call).encode()
    assert library.kiln_workload_parse(handle, text, ctypes.byref(workload)) == 0
    library.kiln_workload_args.restype = library.kiln_prepare.argtypes[1]
    args = library.kiln_workload_args(workload, ctypes.byref(count))
    library.kiln_prepare(handle, args, count, None)
    library.kiln_workload_free(workload)


def test_the_benchmarks_calls_load_their_fast_kernels(shipment, monkeypatch):
    """Strict mode refuses any other."""
    calls = [call for _, *call in barred_calls() if FULL or call[0] in ("add", "softmax")]
    shipment.add(
        *{(op, *settings(fields), f"--dtype={call['dtype']}") for op, fields, call in calls}
    )
    for name, value in shipment.env.items():
        monkeypatch.setenv(name, value)
    with Context("cuda", strict=True) as context:
        for call in calls:
            prepare(context, *call)
        assert context.counters.compiles == 0 < context.counters.cache_hits
    print(f"{len(calls)} calls")
