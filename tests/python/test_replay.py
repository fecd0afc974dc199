"""Each example on a GPU: a run is recorded, the recording is compiled, and the example runs again
with no NVRTC."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import test_example
import test_resnet

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).resolve().parents[2] / "tools" / "examples"
LLAMA = {
    "model_type": "llama",
    "vocab_size": 4096,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
ENCODER = """
import torch, encoder
from transformers import BertConfig, BertModel
torch.manual_seed(0)
config = BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=1)
bert = BertModel(config, add_pooling_layer=False).cuda().half().requires_grad_(False)
ids, lengths = torch.arange(96, device="cuda").view(3, 32), torch.tensor([32, 9, 20]).int().cuda()
print(encoder.Encoder(bert)(ids, lengths).tolist())
"""


def llama(folder):
    (folder / "config.json").write_text(json.dumps(LLAMA))
    options = "--specs", EXAMPLES / "llama/specs", "--random-weights", "--tokens", "8"
    return os.environ["KILN_LLAMA_EXAMPLE"], *options, ".", *map(str, range(1, 40))


def resnet(folder):
    test_resnet.write_model(folder)
    np.save(folder / "images.npy", test_resnet.IMAGES)
    return os.environ["KILN_RESNET_EXAMPLE"], "--specs", test_resnet.SPECS, ".", "images.npy"


def embed(folder):
    save_file({"weight": test_example.TABLE}, folder / "table.safetensors")
    np.save(folder / "ids.npy", np.arange(6))
    np.save(folder / "bias.npy", test_example.BIAS)
    files = "table.safetensors", "ids.npy", "bias.npy"
    return test_example.PROGRAM, "cuda", test_example.SPEC, *files, "1.7", "stream", "graph"


def multiply(_folder):
    return os.environ["KILN_MULTIPLY_EXAMPLE"], EXAMPLES / "kernels/tiled_matmul.json"


def encoder(_folder):
    pytest.importorskip("transformers")
    return sys.executable, "-c", ENCODER


def training(_folder):
    pytest.importorskip("torch")
    return sys.executable, EXAMPLES / "training/train.py"


def distributed(_folder):
    pytest.importorskip("torch")
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "1"
    return sys.executable, *torchrun, EXAMPLES / "distributed.py"


def entries(cache):
    return {path.name for path in cache.glob("*.kiln")}


@pytest.mark.parametrize(
    "example", [llama, resnet, embed, multiply, encoder, training, distributed]
)
def test_a_recorded_run_replays_on_the_same_kernels(example, tmp_path):
    def run(*command, **variables):
        variables["PYTHONPATH"] = os.pathsep.join([str(EXAMPLES), *sys.path])
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    command = example(tmp_path)
    recorded = run(*command, KILN_RECORD="calls", KILN_CACHE_DIR="first")
    run(os.environ["KILN_CLI"], "compile", "calls", "--workloads-only", "--cache", "shipped")
    assert set() < entries(tmp_path / "first") <= entries(tmp_path / "shipped")
    deployed = {"KILN_CACHE_PATH": "shipped", "KILN_CACHE_DIR": "empty", "KILN_NVRTC": "/absent"}
    assert run(*command, **deployed) == recorded
