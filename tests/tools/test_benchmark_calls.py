"""A cache made with no GPU holds the fast kernel of each call that has a speed target,
and of short decodes, prompts and windows.

A row that overrides fields of its built-in is another spec, and `kiln compile` gets the same
overrides.
"""

import json
import subprocess
from pathlib import Path

import pytest
from benchmark_calls import barred_calls, settings

NO_NVRTC = {"KILN_NVRTC": "/absent/libnvrtc.so"}
LLAMA = Path(__file__).resolve().parents[2] / "tools" / "examples" / "llama" / "specs"


def decoding(name, n, k, **shapes):
    call = {"dtype": "bf16", "shapes": {"x": [1, k], "weight": [n, k], **shapes}}
    return f"llama {name} {n}x{k}", LLAMA / f"{name}.json", {}, call


def short_decode(d, keys, **shapes):
    cache = [1, 8, keys, d]
    call = {"dtype": "bf16", "shapes": {"q": [1, 32, 1, d], "k": cache, "v": cache, **shapes}}
    if "mask" in shapes:
        call["dtypes"] = {"mask": "u8"}
    return " ".join([f"decode {keys}x{d}", *shapes]), "attention", {}, call


def short_prompts(batch, length):
    call = {"dtype": "bf16", "shapes": dict.fromkeys("qkv", (batch, 12, length, 64))}
    return f"{batch} prompts of {length}", "attention", {}, call


def biased_windows(count, length, d):
    shapes = dict.fromkeys("qkv", (count, 8, length, d)) | {"bias": (1, 8, length, length)}
    fields = {"inputs": [{"name": "bias"}], "score": "s + bias"}
    call = {"dtype": "bf16", "shapes": shapes}
    return f"{count} windows of {length}x{d}", "attention", fields, call


CALLS = [
    *barred_calls(),
    decoding("layer", 3072, 2048),
    *(decoding("residual", 2048, k, skip=[1, 2048]) for k in (2048, 8192)),
    decoding("gated", 16384, 2048, norm_weight=[2048]),
    decoding("logits", 128256, 2048, norm_weight=[2048]),
    short_decode(128, 320, kv_lengths=[1]),
    short_decode(128, 250, mask=[250]),
    short_decode(64, 180, mask=[180]),
    *(short_prompts(batch, length) for batch in (8, 64) for length in (75, 160, 190)),
    *(biased_windows(*sizes) for sizes in ((20, 36, 32), (60, 56, 32), (20, 49, 64))),
]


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
