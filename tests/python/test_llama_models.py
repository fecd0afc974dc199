"""The llama example on each architecture and each way to store weights, against NumPy and
the logits that transformers gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from llama_formats import (
    AWQ,
    AWQ_ORDER,
    E4M3,
    FORMATS,
    GPTQ,
    awq,
    by_block,
    compressed,
    eight_bits,
    gptq,
    pack,
    quantize,
    to_codes,
)
from tiny_llama import (
    CONFIG,
    HEAD,
    PROMPT,
    SINGLE,
    WEIGHTS,
    check_logits,
    make_weights,
    numpy_logits,
    write_files,
)

QKV = ("q_proj", "k_proj", "v_proj")
# Its heads are wider together than the model, as Qwen3's are.
QWEN3 = {"model_type": "qwen3", "head_dim": HEAD, "num_attention_heads": 6}
MOE = QWEN3 | {
    "model_type": "qwen3_moe",
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
QWEN2_WINDOW = {"model_type": "qwen2", "sliding_window": 4, "max_window_layers": 1}

# The changes to the config, the arguments of make_weights(), and those of numpy_logits().
ARCHITECTURES = {
    "llama": ({}, {}, {}),
    "llama with biases": ({"attention_bias": True, "mlp_bias": True}, {"biased": ["_proj"]}, {}),
    "mistral": ({"model_type": "mistral", "sliding_window": 5}, {}, {"windows": (5, 5)}),
    "mistral with no window": ({"model_type": "mistral", "sliding_window": None}, {}, {}),
    "qwen2": (QWEN2_WINDOW, {"biased": QKV}, {}),
    "qwen2 with a window": (
        QWEN2_WINDOW | {"use_sliding_window": True},
        {"biased": QKV},
        {"windows": (np.inf, 4)},
    ),
    "qwen3": (QWEN3, {}, {}),
    "qwen3 with biases": (QWEN3 | {"attention_bias": True}, {"biased": [*QKV, "o_proj"]}, {}),
    "qwen3_moe": (MOE, {"sparse": (0, 1)}, {}),
    "qwen3_moe with shares of all": (
        MOE | {"norm_topk_prob": False, "num_experts_per_tok": 3, "decoder_sparse_step": 2},
        {"sparse": (1,)},
        {"renormalized": False, "top": 3},
    ),
    "qwen3_moe with a dense layer": (
        MOE | {"mlp_only_layers": [1], "use_sliding_window": True, "sliding_window": 4},
        {"sparse": (0,)},
        {"windows": (4, 4)},
    ),
}
# The first logits after PROMPT, as transformers 5.27 gave them in f32. For a quantised format, it
# had the weights that the codes mean.
RECORDED = json.loads(Path(__file__).with_name("llama_logits.json").read_text())


def architecture(kind):
    changes, shapes, model = ARCHITECTURES[kind]
    return changes, model | {"weights": make_weights(CONFIG | changes, **shapes)}


@pytest.fixture
def follows(llama, tmp_path):
    """follows(model, *options, **given): the example's logits must be those of that model."""

    def check(model, *options, slack=5e-5, dtype="f32", **given):
        saved = tmp_path / "logits.npy"
        words = ["--dtype", dtype, "--tokens", 6, "--endless", "--logits", saved, *PROMPT]
        done = llama(*options, *words, **{"weights": model["weights"]} | given)
        check_logits(done, saved, slack, **model)
        return done, np.load(saved)

    return check


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_an_architecture_gives_the_logits_of_transformers(follows, kind):
    changes, model = architecture(kind)
    _, logits = follows(model, "--device", "cpu", "--chunk", 8, "--page-size", 4, **changes)
    assert_allclose(logits[0, :8], RECORDED[kind], 0, 5e-5)


def transformers_model(torch, folder, changes, weights):
    transformers = pytest.importorskip("transformers")
    write_files(folder, {"config.json": CONFIG | changes, SINGLE: weights})
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_numpy_and_the_record_follow_transformers(torch, folder, kind):
    changes, model = architecture(kind)
    with torch.no_grad():
        theirs = transformers_model(torch, folder, changes, model["weights"])
        logits = theirs(torch.tensor([PROMPT])).logits[0]
    assert_allclose(logits, numpy_logits(PROMPT, **model), 0, 5e-5)
    assert_allclose(logits[-1, :8], RECORDED[kind], 0, 1e-5)


@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("kind", ["mistral", "qwen2 with a window", "qwen3", "qwen3_moe"])
def test_a_folder_that_transformers_saved_loads(torch, follows, tmp_path, kind, original_format):
    changes, model = architecture(kind)
    theirs = transformers_model(torch, tmp_path, changes, model["weights"])
    saved = tmp_path / "saved"
    theirs.save_pretrained(saved, max_shard_size="100KB", save_original_format=original_format)
    follows(model, "--device", "cpu", files={p.name: p.read_bytes() for p in saved.iterdir()})


def test_experts_may_share_one_tensor(follows):
    changes, model = architecture("qwen3_moe")
    stored = dict(model["weights"])
    for experts in ("model.layers.0.mlp.experts", "model.layers.1.mlp.experts"):
        gate, up, down = (
            np.stack([stored.pop(f"{experts}.{i}.{name}_proj.weight") for i in range(5)])
            for name in ("gate", "up", "down")
        )
        stored |= {f"{experts}.gate_up_proj": np.hstack([gate, up]), f"{experts}.down_proj": down}
    follows(model, "--device", "cpu", weights=stored, **changes)


def test_the_writers_pack_as_the_formats_do():
    codes = np.arange(8)[None]
    assert pack(codes).tobytes() == bytes.fromhex("10325476")
    assert pack(np.array([[0, 4, 1, 5, 2, 6, 3, 7]]), order=AWQ_ORDER) == pack(codes)
    assert gptq(8, symmetric=True)(np.ones((8, 8), np.float32))[0]["qzeros"] == 0x77777777


def quantized(kind, form):
    """Gives the model for NumPy, and the arguments of the example."""
    changes, model = architecture(kind)
    stored, meant = quantize(model["weights"], FORMATS[form][1])
    given = changes | {"weights": stored, "quantization_config": FORMATS[form][0]}
    return model | {"weights": meant}, given


QUANTIZED_KINDS = ["qwen2", "qwen3_moe with a dense layer"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", QUANTIZED_KINDS)
def test_a_format_gives_the_logits_of_transformers(follows, kind, form):
    model, given = quantized(kind, form)
    _, logits = follows(model, "--device", "cpu", **given)
    assert_allclose(logits[0, :8], RECORDED[f"{kind}, {form}"], 0, 5e-5)


def assert_recorded(torch, folder, changes, weights, name):
    with torch.no_grad():
        logits = transformers_model(torch, folder, changes, weights)(torch.tensor([PROMPT])).logits
    assert_allclose(logits[0, -1, :8], RECORDED[name], 0, 1e-5)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", QUANTIZED_KINDS)
def test_the_record_of_a_format_follows_transformers(torch, folder, kind, form):
    meant = {name: np.float32(each) for name, each in quantized(kind, form)[0]["weights"].items()}
    assert_recorded(torch, folder, ARCHITECTURES[kind][0], meant, f"{kind}, {form}")


# Those that it can read on a CPU with no more than compressed-tensors.
@pytest.mark.parametrize(
    "form",
    [
        *(f"compressed fp8 by {each}" for each in ("tensor", "channel", "block")),
        *(f"packed int{each}" for each in (8, 4, "4 with zero points")),
    ],
)
def test_transformers_reads_the_codes_alike(torch, folder, form):
    pytest.importorskip("compressed_tensors")
    _, given = quantized("qwen2", form)
    stored = given.pop("weights")
    assert_recorded(torch, folder, given, stored, f"qwen2, {form}")


MIXED = {
    "some layers left out": (awq, AWQ, lambda name: name.endswith(("q_proj", "0.mlp.up_proj"))),
    "an order for each layer": (gptq(32, act_order="own"), GPTQ, lambda name: "_proj" in name),
    "the head too": (gptq(32, act_order=True), GPTQ, lambda name: name.endswith(("_proj", "head"))),
}


@pytest.mark.parametrize("kind", MIXED)
def test_layers_that_differ_in_format_run_apart(follows, kind):
    write, config, chosen = MIXED[kind]
    stored, meant = quantize(WEIGHTS, write, chosen)
    follows({"weights": meant}, "--device", "cpu", weights=stored, quantization_config=config)


def int4_as_it_loads(w):
    low, high = by_block(np.minimum, w, (1, 32))[1], by_block(np.maximum, w, (1, 32))[1]
    scale = (np.maximum(high, 0) - np.minimum(low, 0)) / np.float32(15)
    zero = np.rint(-np.minimum(low, 0) / scale)
    return {}, (np.clip(np.rint(w / scale) + zero, 0, 15) - zero) * np.float64(scale)


AS_IT_LOADS = {
    "fp8": eight_bits(E4M3, (1, 0)),
    "int8": eight_bits(np.int8, (1, 0)),
    "int4": int4_as_it_loads,
}


@pytest.mark.parametrize("codes", AS_IT_LOADS)
def test_weights_are_quantised_as_they_load(follows, device, codes):
    changes, model = architecture("qwen3_moe with a dense layer")
    meant = model | {"weights": quantize(model["weights"], AS_IT_LOADS[codes])[1]}
    options = ["--device", device, "--quantize", codes, "--group-size", 32]
    follows(meant, *options, weights=model["weights"], **changes)


@pytest.mark.parametrize(
    ("form", "dtype", "group"),
    [("fp8 by tensor", E4M3, 0), ("fp8 by block", E4M3, 32), ("compressed int8", np.int8, 0)],
)
def test_activations_are_quantised_on_request(follows, form, dtype, group):
    model, given = quantized("qwen3_moe with a dense layer", form)

    def activation(name, x):
        return eight_bits(dtype, (1, group))(np.float32(x))[1] if name.endswith("_proj") else x

    done, _ = follows(
        model | {"activation": activation}, "--device", "cpu", "--quantize-activations", **given
    )
    assert "stay unquantised" not in done.stderr


def test_it_says_what_stays_wider_than_the_checkpoint_allows(follows):
    model, given = quantized("llama", "compressed fp8 by tensor")
    config = compressed("float-quantized", {"num_bits": 8, "dynamic": False}, strategy="tensor")
    given["quantization_config"] = config | {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}
    given["weights"]["model.layers.0.mlp.up_proj.input_scale"] = np.float32([0.1])
    given["weights"]["model.layers.0.self_attn.k_scale"] = np.float32([0.1])
    done, _ = follows(model, "--device", "cpu", **given)
    assert "without --quantize-activations" in done.stderr
    assert "without --fp8-cache" in done.stderr


@pytest.mark.parametrize("name", [None, "{}_scale", "{0}_proj.{0}_scale"])
def test_an_fp8_cache_rounds_keys_and_values_by_their_scales(follows, name):
    scales = {"k": np.float32([0.03]), "v": np.float32([0.011, 0.7]).reshape(2, 1, 1)}
    stored = {f"model.layers.1.self_attn.{name.format(n)}": scales[n] for n in scales if name}

    def cached(module, x):
        scale = scales[module[-1]] if name and ".1." in module else 1
        return np.float64(to_codes(np.float32(x) / scale, E4M3)) * scale

    model = {"weights": WEIGHTS, "cached": cached}
    follows(model, "--device", "cpu", "--fp8-cache", weights=WEIGHTS | stored)


# The slack is that of the plain model in f16.
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("mistral", "gptq in act-order"),
        ("qwen2", "awq"),
        ("qwen3", "fp8 by block"),
        ("qwen3_moe with a dense layer", "compressed int8"),
    ],
)
def test_the_kernels_give_them_on_a_gpu(follows, kind, form):
    model, given = quantized(kind, form)
    follows(model, dtype="f16", slack=0.02, **given)


def test_the_kernels_of_experts_in_4_bits_give_them_on_the_emulator(follows):
    model, given = quantized("qwen3_moe with a dense layer", "awq")
    done, _ = follows(model, dtype="f16", slack=0.02, program="KILN_LLAMA_EMULATED", **given)
    assert "emulator" in done.stderr


UP = "model.layers.1.mlp.up_proj"
BYTES = np.zeros((96, 64), np.uint8)


@pytest.mark.parametrize(
    ("form", "config", "tensors", "words"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, {}, "quant_method is bitsandbytes"),
        ("gptq", {"quant_method": None}, {}, 'has no "quant_method"'),
        ("gptq", {"quant_method": "fp8"}, {}, "q_proj.qweight, and config.json has no"),
        ("gptq", {"bits": 3}, {}, "bits is 3"),
        ("gptq", {"checkpoint_format": "marlin"}, {}, "checkpoint_format is marlin"),
        ("gptq", {"dynamic": {"+:.*": {"bits": 8}}}, {}, '"dynamic" is set'),
        ("gptq", {"group_size": 16}, {}, "q_proj.scales has the shape [2, 64]"),
        ("gptq", {}, {"g_idx": np.zeros(64, np.int32)}, "does not give each group 32 columns"),
        ("gptq", {}, {"g_idx": np.full(64, -1, np.int32)}, "does not give each group 32 columns"),
        ("gptq", {}, {"qzeros": np.zeros((2, 3), np.int32)}, "got [2, 3], want [2, 12]"),
        ("gptq", {}, {"qweight": np.zeros((8, 96), np.float32)}, "qweight is f32, not i32"),
        ("gptq", {}, {"scales": None}, f"has {UP}.scales"),
        ("gptq in 8 bits", {}, {"g_idx": np.int32([1, 0] * 32)}, "act-order"),
        ("awq", {"version": "gemv"}, {}, "version is gemv"),
        ("awq", {"zero_point": False}, {}, '"zero_point" is false'),
        ("awq", {"backend": "llm-awq"}, {}, "llm-awq"),
        ("awq", {"bits": 8}, {}, "bits is 8"),
        ("fp8 by block", {"weight_block_size": [32]}, {}, '"weight_block_size"'),
        ("fp8 by block", {"weight_block_size": None}, {}, "suits no block"),
        ("fp8 by block", {"activation_scheme": "smooth"}, {}, "activation_scheme is smooth"),
        ("fp8 by tensor", {}, {"weight_scale": None}, f"{UP}.weight is not f16"),
        ("fp8 by tensor", {}, {"weight": np.float16(BYTES)}, "its weight is f16"),
        ("fp8 by tensor", {}, {"weight": BYTES}, "its weight is u8"),
        ("packed int4", {"format": "nvfp4-pack-quantized"}, {}, "nvfp4-pack-quantized"),
        ("packed int4", {"format": "marlin-24"}, {}, "marlin-24"),
        ("packed int4", {"sparsity_config": {"format": "sparse-bitmask"}}, {}, "sparse-bitmask"),
        ("packed int4", {"transform_config": {"config_groups": {}}}, {}, "transform_config"),
        ("packed int4", compressed("pack-quantized", num_bits=2), {}, "num_bits is 2"),
        ("packed int4", compressed("dense", num_bits=4, type="float"), {}, "floats of 4 bits"),
        ("packed int4", compressed("dense", strategy="tensor_group"), {}, "tensor_group"),
        ("packed int4", compressed("dense", {"num_bits": 4}), {}, "input_activations"),
        ("packed int4", {}, {"weight_global_scale": np.float32([1])}, "weight_global_scale"),
    ],
)
def test_a_format_that_is_not_built_is_refused_by_name(llama, form, config, tensors, words):
    _, given = quantized("llama", form)
    stored = given["weights"] | {f"{UP}.{ending}": tensor for ending, tensor in tensors.items()}
    stored = {name: tensor for name, tensor in stored.items() if tensor is not None}
    config = given["quantization_config"] | config
    done = llama("--device", "cpu", 1, weights=stored, quantization_config=config)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_experts_of_unlike_formats_are_refused(llama):
    changes, model = architecture("qwen3_moe")
    stored, _ = quantize(model["weights"], awq, lambda name: ".experts.3." in name)
    done = llama("--device", "cpu", 1, weights=stored, quantization_config=AWQ, **changes)
    assert (done.returncode, done.stdout) == (1, "")
    assert "model.layers.0.mlp.experts: want one format" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--quantize", "int8"], "quantised already"),
        (["--quantize", "int2"], "want fp8, int8 or int4"),
        (["--quantize-activations"], "needs weights in fp8 or int8"),
        (["--random-weights"], "use --quantize"),
    ],
)
def test_options_that_contradict_the_checkpoint_are_refused(llama, options, words):
    done = llama("--device", "cpu", *options, 1, **quantized("llama", "awq")[1])
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
