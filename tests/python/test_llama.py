"""The llama example on a tiny made-up model, against NumPy."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

SPECS = Path(__file__).resolve().parents[2] / "tools" / "examples" / "llama" / "specs"
WIDTH, INNER, HEADS, KV_HEADS, HEAD, WORDS, LAYERS = 64, 96, 4, 2, 16, 120, 2
PROMPT = [int(token) for token in np.random.default_rng(1).integers(WORDS, size=21)]
CONFIG = {
    "model_type": "llama",
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "rope_scaling": None,
}
SHAPES = {
    "self_attn.q_proj": (HEADS * HEAD, WIDTH),
    "self_attn.k_proj": (KV_HEADS * HEAD, WIDTH),
    "self_attn.v_proj": (KV_HEADS * HEAD, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * HEAD),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
}


def make_weights():
    shapes = {
        "model.embed_tokens": (WORDS, WIDTH),
        "lm_head": (WORDS, WIDTH),
        "model.norm": (WIDTH,),
    }
    shapes |= {f"model.layers.{i}.{k}": v for i in range(LAYERS) for k, v in SHAPES.items()}
    random = np.random.default_rng(0)
    return {
        f"{name}.weight": (random.normal(size=shape) / 8 + (len(shape) == 1)).astype(np.float16)
        for name, shape in shapes.items()
    }


WEIGHTS = make_weights()
FREQUENCIES = 100.0 ** (-np.arange(0, HEAD, 2) / HEAD)

# As Llama 3.2 is stored. The wavelengths, from 6 to 353, meet each of the scaling's three ranges.
TIED_WEIGHTS = {
    name: values.astype(bfloat16) for name, values in WEIGHTS.items() if name != "lm_head.weight"
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def llama3_frequency(plain):
    factor, span = LLAMA3_ROPE["factor"], LLAMA3_ROPE["original_max_position_embeddings"]
    low, high = LLAMA3_ROPE["low_freq_factor"], LLAMA3_ROPE["high_freq_factor"]
    wavelength = 2 * np.pi / plain
    if wavelength < span / high:
        return plain
    if wavelength > span / low:
        return plain / factor
    return np.interp(span / wavelength, [low, high], [plain / factor, plain])


def numpy_logits(ids, weights=WEIGHTS, frequencies=FREQUENCIES):
    def weight(name):
        return weights[f"{name}.weight"].astype(np.float64)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * weight(name)

    def heads(x, name, turned):
        x = (x @ weight(name).T).reshape(len(ids), -1, HEAD).swapaxes(0, 1)
        angles = np.outer(range(len(ids)), frequencies)
        pairs = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * turned * angles)
        return np.concatenate([pairs.real, pairs.imag], 2).repeat(HEADS // len(x), 0)

    total = weight("model.embed_tokens")[ids]
    for layer in (f"model.layers.{i}." for i in range(LAYERS)):
        x = norm(total, layer + "input_layernorm")
        q, k, v = (heads(x, f"{layer}self_attn.{n}_proj", n != "v") for n in "qkv")
        shares = np.tril(np.exp(q @ k.swapaxes(1, 2) / HEAD**0.5))
        attended = (shares @ v / shares.sum(2, keepdims=True)).swapaxes(0, 1).reshape(len(ids), -1)
        total += attended @ weight(layer + "self_attn.o_proj").T
        x = norm(total, layer + "post_attention_layernorm")
        gate, up = (x @ weight(f"{layer}mlp.{name}_proj").T for name in ("gate", "up"))
        total += (gate / (1 + np.exp(-gate)) * up) @ weight(layer + "mlp.down_proj").T
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return norm(total, "model.norm") @ weight(head).T


@pytest.fixture
def llama(tmp_path):
    """llama(*words, **changes to the config): runs the example on weights in two files."""
    folder = tmp_path / "a model [1]"
    folder.mkdir()

    def run(*words, program="KILN_LLAMA_EXAMPLE", environment=(), weights=WEIGHTS, **changes):
        for part in 0, 1:
            save_file(dict(list(weights.items())[part::2]), folder / f"model-{part}.safetensors")
        (folder / "config.json").write_text(json.dumps(CONFIG | changes), "utf-8-sig")
        command = [os.environ[program], "--specs", SPECS, folder, *map(str, words)]
        # The example leaves its memory to the end of the process.
        quiet = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        variables = os.environ | quiet | dict(environment)
        return subprocess.run(command, capture_output=True, text=True, env=variables, check=False)

    return run


def check_logits(done, saved, slack, **model):
    assert done.returncode == 0, done.stderr
    tokens, logits = [int(word) for word in done.stdout.split()], np.load(saved)
    assert tokens == logits.argmax(1).tolist()
    expected = numpy_logits(PROMPT + tokens[:-1], **model)[len(PROMPT) - 1 :]
    assert_allclose(logits, expected, 0, slack, equal_nan=False)
    assert len(tokens) == 6
    assert " 0 between tokens" in done.stderr


@pytest.mark.parametrize(("dtype", "slack"), [("f32", 5e-5), ("f16", 0.02)])
def test_the_logits_follow_numpy(llama, tmp_path, device, dtype, slack):
    saved = tmp_path / "logits.npy"
    done = llama("--device", device, "--dtype", dtype, "--tokens", 6, "--logits", saved, *PROMPT)
    check_logits(done, saved, slack)


# With no --dtype it computes in that of the weights, and bf16 rounds 8 times as coarsely as f16.
@pytest.mark.parametrize(
    ("options", "slack"), [(["--dtype", "f32"], 5e-5), ([], 8 * 0.02)], ids=["f32", "bf16"]
)
def test_tied_bf16_weights_with_llama3_rope_follow_numpy(llama, tmp_path, device, options, slack):
    saved = tmp_path / "logits.npy"
    words = ["--device", device, *options, "--tokens", 6, "--logits", saved, *PROMPT]
    done = llama(*words, weights=TIED_WEIGHTS, tie_word_embeddings=True, rope_scaling=LLAMA3_ROPE)
    scaled = [llama3_frequency(plain) for plain in FREQUENCIES]
    check_logits(done, saved, slack, weights=TIED_WEIGHTS, frequencies=scaled)


def test_the_kernels_give_them_on_the_emulator(llama, tmp_path):
    saved = tmp_path / "logits.npy"
    done = llama("--tokens", 6, "--logits", saved, *PROMPT, program="KILN_LLAMA_EMULATED")
    check_logits(done, saved, 0.02)
    assert "emulator" in done.stderr


@pytest.mark.gpu
def test_a_precompiled_cache_needs_no_compiler(llama, tmp_path):
    built_ins = ["embedding", "rms_norm", "add_rms_norm", "scatter_rows", "argmax"]
    cache, saved = tmp_path / "kernels", tmp_path / "logits.npy"
    command = [os.environ["KILN_CLI"], "compile", SPECS, *built_ins, "--dtype", "f16,f32"]
    subprocess.run([*command, "--cache", cache], check=True)
    variables = {"KILN_CACHE_DIR": str(cache), "KILN_NVRTC": str(tmp_path / "absent")}
    done = llama("--tokens", 6, "--logits", saved, *PROMPT, environment=variables)
    check_logits(done, saved, 0.02)


def test_it_stops_at_the_end_of_a_text(llama):
    tokens = llama("--device", "cpu", "--tokens", 3, 5).stdout.split()
    for stop in int(tokens[0]), [WORDS, int(tokens[0])]:
        assert llama("--device", "cpu", 5, eos_token_id=stop).stdout.split() == tokens[:1]


@pytest.mark.parametrize(
    ("token", "changes", "words"),
    [
        (WORDS, {}, "token id 120: want a whole number from 0 to 119"),
        (1, {"model_type": "gpt2"}, "the model_type is gpt2"),
        (1, {"hidden_size": None}, 'a positive number for "hidden_size"'),
        (1, {"intermediate_size": 8}, "mlp.gate_proj.weight does not have the shape"),
        (1, {"num_hidden_layers": 3}, "has model.layers.2.self_attn.q_proj.weight"),
        (1, {"rope_scaling": {"type": "yarn"}}, "the rope_type is yarn"),
        (1, {"attention_bias": True}, "attention_bias"),
    ],
)
def test_what_it_cannot_run_is_refused(llama, token, changes, words):
    done = llama("--device", "cpu", token, **changes)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
