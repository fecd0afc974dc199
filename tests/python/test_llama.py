"""The llama example on a tiny made-up model, against NumPy, and that against transformers."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.testing import assert_allclose

from tiny_llama import (
    CONFIG,
    FREQUENCIES,
    LAYERS,
    PROMPT,
    SINGLE,
    SPECS,
    WEIGHTS,
    WORDS,
    check_logits,
    numpy_logits,
    shards,
    write_files,
)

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


INDEX, GENERATION = "model.safetensors.index.json", "generation_config.json"


def index_of(files):
    places = {name: file for file, weights in files.items() for name in weights}
    return {"metadata": {}, "weight_map": places}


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


def without(name):
    return {key: value for key, value in WEIGHTS.items() if key != f"{name}.weight"}


def as_text(config, extra):
    return f"{json.dumps(config)[:-1]}, {extra}}}".encode()


STRAY = {name: -values for name, values in WEIGHTS.items()}
STRAYS = {f"{name}.safetensors": STRAY for name in ("a", "consolidated", "z")}
STRAYS |= {"cut short.safetensors": b"\1"}
INDEXED = shards(WEIGHTS) | {INDEX: index_of(shards(WEIGHTS))}
HEAD_AS_BOTH = WEIGHTS | {"model.embed_tokens.weight": WEIGHTS["lm_head.weight"]}
DEFAULT_ROPE = {"rope_type": "default", "rope_theta": 100.0}
LINEAR_ROPE = {"type": "linear", "factor": 4.0}
LLAMA3 = {"frequencies": [llama3_frequency(plain) for plain in FREQUENCIES]}
ORIGINAL = "original_max_position_embeddings"

# The arguments of llama(), then those of numpy_logits(). transformers gives the same logits.
FOLDERS = {
    "stray files beside an index": ({"files": INDEXED | STRAYS}, {}),
    "stray files beside one file": ({"files": {SINGLE: WEIGHTS} | STRAYS}, {}),
    "an index whose shards are gone": ({"files": {SINGLE: WEIGHTS, INDEX: INDEXED[INDEX]}}, {}),
    "a file that the config names": (
        {
            "files": {SINGLE: STRAY, "b.safetensors": WEIGHTS},
            "transformers_weights": "b.safetensors",
        },
        {},
    ),
    "tied, with two matrices": ({"tie_word_embeddings": True}, {}),
    "tied, with one matrix twice": (
        {"tie_word_embeddings": True, "files": {SINGLE: HEAD_AS_BOTH}},
        {"weights": HEAD_AS_BOTH},
    ),
    "tied, with only the head": (
        {"tie_word_embeddings": True, "files": {SINGLE: without("model.embed_tokens")}},
        {"weights": HEAD_AS_BOTH},
    ),
    "llama3 beside default parameters": (
        {"rope_parameters": DEFAULT_ROPE, "rope_scaling": LLAMA3_ROPE},
        LLAMA3,
    ),
    "linear beside default parameters": (
        {"rope_parameters": DEFAULT_ROPE | {"rope_theta": 7.0}, "rope_scaling": LINEAR_ROPE},
        {"frequencies": FREQUENCIES / 4},
    ),
    "an empty scaling beside parameters": (
        {
            "rope_parameters": LLAMA3_ROPE | {"rope_theta": 100.0},
            "rope_scaling": {},
            "rope_theta": 7,
        },
        LLAMA3,
    ),
    "the original context outside the scaling": (
        {"rope_scaling": LLAMA3_ROPE | {ORIGINAL: 512}, ORIGINAL: 32},
        LLAMA3,
    ),
    "no original context": (
        {
            "rope_scaling": {key: value for key, value in LLAMA3_ROPE.items() if key != ORIGINAL},
            "max_position_embeddings": 32,
        },
        LLAMA3,
    ),
    "what old writers add": (
        {
            "files": {
                SINGLE: WEIGHTS
                | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.float32(FREQUENCIES)}
                | {"model.layers.0.mlp.down_proj.bias": np.zeros(64, np.float16)}
            }
        },
        {},
    ),
    "a window that is switched off": ({"sliding_window": 4, "use_sliding_window": False}, {}),
    "what only Python writes": (
        {
            "limits": [np.inf, -np.inf, {"gap": np.nan}],
            "note": 'a "NaN" \\',
            "path": "\udce9 \U0001f999 \ud83e",
            "quantization_config": None,
        },
        {},
    ),
    "keys that repeat or differ in case": (
        {
            "files": {
                SINGLE: WEIGHTS,
                "config.json": as_text(
                    {"RMS_NORM_EPS": 1} | CONFIG | {"rope_theta": 7}, '"rope_theta": 100.0'
                ),
            }
        },
        {},
    ),
}
# transformers' Llama applies a window only to its cache, and prefers model.safetensors to an index.
UNLIKE_TRANSFORMERS = {
    "a window": ({"sliding_window": 4}, {"windows": (4, 4)}),
    "a window in one layer": (
        {"sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"]},
        {"windows": (np.inf, 4)},
    ),
    "a stray model.safetensors": ({"files": INDEXED | {SINGLE: STRAY}}, {}),
    "a shard with stale tensors": (
        {"files": INDEXED | {name: STRAY | own for name, own in shards(WEIGHTS).items()}},
        {},
    ),
}


@pytest.mark.parametrize("kind", FOLDERS | UNLIKE_TRANSFORMERS)
def test_a_folder_as_people_save_it_follows_numpy(llama, tmp_path, kind):
    saved, (given, model) = tmp_path / "logits.npy", (FOLDERS | UNLIKE_TRANSFORMERS)[kind]
    words = ["--device", "cpu", "--dtype", "f32", "--tokens", 6, "--logits", saved, *PROMPT]
    check_logits(llama(*words, **given), saved, 5e-5, **model)


def load_with_transformers(torch, folder, files, changes):
    transformers = pytest.importorskip("transformers")
    write_files(folder, {"config.json": CONFIG | changes} | files)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("kind", [*FOLDERS, "a window"])
def test_the_numpy_model_follows_transformers(torch, folder, kind):
    given, model = (FOLDERS | UNLIKE_TRANSFORMERS)[kind]
    changes = given | ({"model_type": "mistral"} if kind == "a window" else {})
    theirs = load_with_transformers(torch, folder, changes.pop("files", INDEXED), changes)
    with torch.no_grad():
        logits = theirs(torch.tensor([PROMPT])).logits[0]
    assert_allclose(logits, numpy_logits(PROMPT, **model), 0, 5e-5)


@pytest.mark.parametrize("window", [None, 4])
def test_the_kernels_give_them_on_the_emulator(llama, tmp_path, window):
    saved = tmp_path / "logits.npy"
    words = ["--tokens", 6, "--logits", saved, *PROMPT]
    done = llama(*words, program="KILN_LLAMA_EMULATED", sliding_window=window)
    check_logits(done, saved, 0.02, windows=(window or np.inf,) * LAYERS)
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


def test_compiling_the_specs_covers_every_call(llama, tmp_path):
    fake, cache = os.environ["KILN_FAKE_NVRTC"], {"KILN_CACHE_DIR": tmp_path / "kernels"}
    command = [os.environ["KILN_CLI"], "compile", SPECS, "embedding", "--arch", "sm_90"]
    subprocess.run(
        [*command, "--dtype", "f16,f32"], env=os.environ | cache | {"KILN_NVRTC": fake}, check=True
    )
    machine = {"LD_LIBRARY_PATH": Path(fake).parent, "KILN_NVRTC": tmp_path / "absent"}
    done = llama("--tokens", 3, *PROMPT, environment=cache | machine)
    assert done.returncode == 0, done.stderr


def test_a_run_recorded_on_the_cpu_replays_with_no_fallback(llama, tmp_path):
    calls, words = tmp_path / "calls", ["--dtype", "f16", "--tokens", 3, *PROMPT]
    assert not llama("--device", "cpu", *words, environment={"KILN_RECORD": calls}).returncode
    fake, cache = os.environ["KILN_FAKE_NVRTC"], {"KILN_CACHE_DIR": tmp_path / "kernels"}
    command = [os.environ["KILN_CLI"], "compile", calls, "--arch", "sm_90", "-j1"]
    subprocess.run(
        [*command, "--dtype", "f16,f32"], env=os.environ | cache | {"KILN_NVRTC": fake}, check=True
    )
    # The fake driver lies beside the fake NVRTC.
    machine = {"LD_LIBRARY_PATH": Path(fake).parent, "KILN_NVRTC": tmp_path / "absent"}
    done = llama(*words, environment=cache | machine)
    assert "fallbacks: 0" in done.stdout + done.stderr, done.stderr


def test_it_stops_at_the_end_of_a_text(llama):
    tokens = llama("--device", "cpu", "--tokens", 3, 5).stdout.split()
    for stop in int(tokens[0]), [WORDS, int(tokens[0])]:
        assert llama("--device", "cpu", 5, eos_token_id=stop).stdout.split() == tokens[:1]


def greedy_tokens(count):
    ids = list(PROMPT)
    for _ in range(count):
        ids.append(int(numpy_logits(ids)[-1].argmax()))
    return ids[len(PROMPT) :]


GREEDY = greedy_tokens(3)
# The eos_token_id of config.json, all of generation_config.json, and how many tokens come.
STOPS = [
    (None, {"eos_token_id": GREEDY[1]}, 2),
    (GREEDY[0], {"eos_token_id": [*range(WORDS, WORDS + 40), GREEDY[1]], "limit": np.inf}, 2),
    (GREEDY[0], {"bos_token_id": 1}, 3),
]


@pytest.mark.parametrize(("in_config", "generation", "count"), STOPS)
def test_generation_config_gives_the_stop_ids(llama, in_config, generation, count):
    words = ["--device", "cpu", "--dtype", "f32", "--tokens", 3, *PROMPT]
    done = llama(*words, files=INDEXED | {GENERATION: generation}, eos_token_id=in_config)
    assert [int(word) for word in done.stdout.split()] == GREEDY[:count], done.stderr


@pytest.mark.parametrize(("in_config", "generation", "count"), STOPS)
def test_transformers_stops_at_the_same_ids(torch, folder, in_config, generation, count):
    files = INDEXED | {GENERATION: generation}
    theirs = load_with_transformers(torch, folder, files, {"eos_token_id": in_config})
    ids = theirs.generate(torch.tensor([PROMPT]), max_new_tokens=3)[0]
    assert ids[len(PROMPT) :].tolist() == GREEDY[:count]


UP = "model.layers.1.mlp.up_proj.weight"
CODES, SCALE = (WEIGHTS[UP] * 100).astype(np.int8), np.float32([0.01])


@pytest.mark.parametrize(
    ("token", "changes", "words"),
    [
        (WORDS, {}, "token id 120: want a whole number from 0 to 119"),
        (1, {"model_type": "gpt2"}, "the model_type is gpt2"),
        (1, {"hidden_size": None}, 'a positive number for "hidden_size"'),
        (1, {"intermediate_size": 8}, "mlp.gate_proj.weight does not have the shape"),
        (1, {"num_hidden_layers": 3}, "has model.layers.2.input_layernorm.weight"),
        (1, {"rope_scaling": {"type": "yarn"}}, "the rope_type is yarn"),
        (1, {"attention_bias": True}, "has model.layers.0.self_attn.q_proj.bias"),
        (1, {"quantization_config": {"quant_method": "compressed-tensors"}}, "quantised weights"),
        (1, {"weights": WEIGHTS | {UP: CODES, f"{UP}_scale": SCALE}}, "quantised weights"),
        (1, {"weights": WEIGHTS | {f"{UP}_scale_inv": SCALE}}, f"has {UP}_scale_inv"),
        (1, {"weights": WEIGHTS | {UP: CODES}}, f"{UP} is not f16, bf16, f32 or f64"),
        (1, {"weights": WEIGHTS | {UP: CODES.astype(float8_e4m3fn)}}, UP),
        (1, {"weights": without("lm_head")}, "has lm_head.weight"),
        (1, {"files": shards(WEIGHTS) | {"old.safetensors": STRAY}}, "is in both"),
        (1, {"files": {INDEX: INDEXED[INDEX]}}, ".safetensors: No such file"),
        (1, {"files": INDEXED | {"model-1.safetensors": {"x": SCALE}}}, "which lacks it"),
        (1, {"files": INDEXED | {INDEX: {"weight_map": {}}}}, "does not list model.embed_tokens"),
        (1, {"files": INDEXED | {INDEX: {}}}, 'want an object for "weight_map"'),
        (1, {"files": INDEXED | {GENERATION: b'{"a": "\\ud8'}}, f"{GENERATION} is not a JSON"),
        (1, {"eos_token_id": [2, "</s>"]}, 'a list of them for "eos_token_id"'),
        (1, {"rope_parameters": DEFAULT_ROPE, "rope_scaling": {"type": "yarn"}}, "is yarn"),
        (1, {"rope_parameters": {"full_attention": LINEAR_ROPE}}, "for all the layer types"),
        (1, {"rope_scaling": LINEAR_ROPE, "partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        (1, {"rope_theta": np.nan}, 'a positive number for "rope_theta"'),
        (1, {"rms_norm_eps": np.inf}, 'a positive number for "rms_norm_eps"'),
        (1, {"layer_types": ["full_attention", "chunked_attention"]}, "for layer 1"),
        (1, {"attention_chunk_size": 4}, "attention_chunk_size"),
        (1, {"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk_attention_config"),
        (1, {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        (1, {"is_causal": False}, "is_causal"),
        (1, {"hidden_act": "gelu"}, "the hidden_act is gelu"),
        (1, {"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        (1, {"num_key_value_heads": 3}, '"num_key_value_heads" that divides'),
        (1, {"model_type": "qwen3_moe", "num_experts": 2}, '"num_experts_per_tok" is more'),
        (1, {"model_type": "qwen3_moe", "mlp_only_layers": ["0"]}, "mlp_only_layers"),
        (1, {"weights": WEIGHTS | {f"{UP[:-6]}bias": SCALE}}, "up_proj.bias, which config.json"),
        (1, {"weights": WEIGHTS | {f"{UP[:-6]}lora_A.weight": SCALE}}, "up_proj.lora_A.weight"),
        (1, {"weights": WEIGHTS | {"model.norm.bias": SCALE}}, "has model.norm.bias"),
        (1, {"files": {"pytorch_model.bin": b"PK"}}, "has no safetensors file"),
        (1, {"weights": WEIGHTS | {UP: WEIGHTS[UP] * np.float16("nan")}}, "logits are not finite"),
    ],
)
def test_what_it_cannot_run_is_refused(llama, token, changes, words):
    done = llama("--device", "cpu", token, **changes)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
