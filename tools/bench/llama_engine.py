"""The llama example's tokens a second, on random weights of real models' shapes and with no NVRTC.

The bars are for an H100 80GB HBM3. The example refuses logits that are not finite; the tests and
the row in llama.py check their values.
"""

import json
import os
import random
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import EXAMPLES, example_command
from results import KILN, Result

GROUP = "llama_engine"
EXAMPLE = EXAMPLES / "llama"

LLAMA_8B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
LLAMA_1B = LLAMA_8B | {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "head_dim": 64,
    "tie_word_embeddings": True,
}
QWEN3_30B = LLAMA_8B | {
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 48,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}


@dataclass(frozen=True)
class Row:
    config: dict[str, Any]
    bar: float  # tokens a second
    options: tuple[str, ...] = ()
    weight_bytes: float = 2  # for each element of the layers' matrices, with its share of scales
    batch: int = 1
    requests: int = 2
    prompt: int = 128
    new_tokens: int = 129  # with 1, the row times prefill


W8A8 = ("--quantize", "fp8", "--quantize-activations")
PREFILL = {"requests": 6, "prompt": 4096, "new_tokens": 1}
ROWS = {
    "Llama-3.2-1B, batch 1": Row(LLAMA_1B, 1060, requests=4),
    "Llama-3.1-8B, batch 1": Row(LLAMA_8B, 191),
    "Llama-3.1-8B, batch 1, int8 weights": Row(LLAMA_8B, 330, ("--quantize", "int8"), 1),
    "Llama-3.1-8B, batch 1, int4 weights": Row(
        LLAMA_8B, 480, ("--quantize", "int4"), 0.5 + 4 / 128
    ),
    # The sequences pass 1,024 halfway.
    "Llama-3.1-8B, 64 sequences of 1,024": Row(LLAMA_8B, 6800, batch=64, requests=64, prompt=960),
    "Llama-3.1-8B, prefill of 4,096": Row(LLAMA_8B, 40000, (), 2, **PREFILL),
    "Llama-3.1-8B, prefill of 4,096, fp8": Row(LLAMA_8B, 60000, W8A8, 1, **PREFILL),
    "Qwen3-30B-A3B, batch 1": Row(QWEN3_30B, 330),
}


def program() -> list[str]:
    return example_command("llama")


def serve(row: Row, config: dict[str, Any], environment: dict[str, str]) -> dict[str, float]:
    """The figures of the example's last line, by name."""
    ids, choose = range(config["vocab_size"]), random.Random(0).choices
    requests = "".join(f"{choose(ids, k=row.prompt)}\n" for _ in range(row.requests))
    context = -(-(row.prompt + row.new_tokens) // 64) * 64
    # A large chunk starts a batch's sequences at nearly the same step.
    sizes = {"batch": row.batch, "chunk": min(row.batch * row.prompt, 16384), "context": context}
    sizes |= {"cache-tokens": row.batch * context, "tokens": row.new_tokens}
    options = [*row.options, *(f"--{name}={size}" for name, size in sizes.items())]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        done = subprocess.run(
            [*program(), *options, "--random-weights", "--requests=-", folder],
            input=requests,
            capture_output=True,
            text=True,
            env=os.environ | environment,
            check=False,
        )
    if done.returncode:
        raise RuntimeError(f"{done.stderr} {done.stdout[:200]}")
    return {name: float(value) for name, value in re.findall(r"(\w+): ([\d.]+)", done.stderr)}


def precompile(name: str) -> None:
    """One layer needs the kernels that all do."""
    serve(ROWS[name], ROWS[name].config | {"num_hidden_layers": 1}, {})


def count_work(row: Row, result: Result) -> None:
    """For one token: the flops of prefill, or the bytes that decoding must read."""
    config = row.config
    layers, width, head = config["num_hidden_layers"], config["hidden_size"], config["head_dim"]
    q, kv = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    inner = config["intermediate_size"]
    if "num_experts" in config:
        inner = config["num_experts_per_tok"] * config["moe_intermediate_size"]
    elements = layers * width * (2 * q + 2 * kv + 3 * inner + config.get("num_experts", 0))
    if row.new_tokens == 1:
        result.flops = 2 * elements + 2 * layers * q * row.prompt
        return
    weights = elements * row.weight_bytes + 2 * width * config["vocab_size"]
    cache = 4 * layers * kv * (row.prompt + row.new_tokens / 2)
    result.bytes_moved = int(weights / row.batch + cache)


def measure(name: str) -> Result:
    row, result = ROWS[name], Result(GROUP, name, 1.0)
    precompile(name)
    figures = serve(row, row.config, {"KILN_NVRTC": "/absent/libnvrtc.so"})
    if figures["fallbacks"] or figures["restarts"]:
        raise RuntimeError(f"a kernel was missing, or the cache was too small: {figures}")
    rate = figures["prefill" if row.new_tokens == 1 else "decoding"]
    result.figures = {KILN: 1e6 / rate, "limit": 1e6 / row.bar}
    result.remark = f"{name}: {rate:,.0f} tokens/s, against a bar of {row.bar:,.0f}"
    count_work(row, result)
    return result
