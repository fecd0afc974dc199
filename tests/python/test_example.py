"""The C example, on a small table."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("KILN_EMBED_EXAMPLE", ROOT / "build" / "tools" / "examples" / "embed")
SPEC = ROOT / "tools" / "examples" / "scale_shift_clamp.json"
TABLE, BIAS = np.split(np.random.default_rng(0).normal(0, 0.3, (51, 40)).astype(np.float16), [50])


@pytest.fixture
def embed(tmp_path, device):
    def run(ids):
        save_file({"weight": TABLE}, tmp_path / "table.safetensors")
        np.save(tmp_path / "ids.npy", ids)
        np.save(tmp_path / "bias.npy", BIAS)
        files = "table.safetensors", "ids.npy", "bias.npy"
        command = os.path.abspath(PROGRAM), device, SPEC, *files, "1.7", "stream", "graph"
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_the_stream_and_the_graph_both_give_numpys_bits(embed, tmp_path, device):
    ids = np.array([[49, 0, 7], [7, 20, 1]])
    done = embed(ids)
    assert done.returncode == 0, done.stderr
    assert f"device: {device}" in done.stdout
    out = (TABLE[ids].astype(np.float32) * np.float32(1.7) + BIAS).clip(-1, 1).astype(np.float16)
    for way in "stream", "graph":
        results = load_file(tmp_path / way)
        np.testing.assert_array_equal(results["rows"], TABLE[ids], strict=True)
        np.testing.assert_array_equal(results["out"], out, strict=True)


def test_a_bad_id_stops_it_before_anything_is_saved(embed, tmp_path):
    done = embed(np.array([3, 777]))
    assert done.returncode == 1
    assert "777" in done.stderr
    assert not (tmp_path / "stream").exists()
