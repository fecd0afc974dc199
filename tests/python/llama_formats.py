"""Writes quantised layers as checkpoints store them. A writer takes a matrix, and gives its tensors
and the matrix that they mean."""

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn


def by_block(reduce, x, block):
    """One value for each block, and that value at each element. An extent of 0 is the whole."""
    rows, columns = (size or whole for size, whole in zip(block, x.shape, strict=True))
    values = reduce.reduceat(x, range(0, len(x), rows), 0)
    values = reduce.reduceat(values, range(0, x.shape[1], columns), 1)
    return values, values.repeat(rows, 0).repeat(columns, 1)[: len(x), : x.shape[1]]


def to_codes(x, dtype):
    if dtype == np.int8:
        return np.clip(np.rint(x), -128, 127).astype(dtype)
    return np.clip(x, -448, 448).astype(dtype)


def eight_bits(dtype, block, name="weight_scale", scale_dtype=np.float32, shape=None, zero=0):
    def write(w):
        largest = np.float32(127 - abs(zero) if dtype == np.int8 else 448)
        scale, each = (
            (x / largest).astype(scale_dtype) for x in by_block(np.maximum, abs(w), block)
        )
        codes = to_codes(w / each.astype(np.float32) + zero, dtype)
        tensors = {"weight": codes, name: scale if shape is None else scale.reshape(shape)}
        if zero:
            tensors["weight_zero_point"] = np.full(scale.shape, zero, np.int8)
        return tensors, (codes.astype(np.float64) - zero) * each.astype(np.float64)

    return write


def unsigned(w, bits, group, symmetric, scale_dtype=np.float16):
    """Gives codes [n, k], scales and zero points [n, groups], and what they mean."""
    top, block = 2**bits - 1, (1, group)
    (scale, scales), (low, lows) = (by_block(f, w, block) for f in (np.maximum, np.minimum))
    if symmetric:
        scale, scales = by_block(np.maximum, abs(w), block)
        low, lows = -scale, -scales
    scale, scales = (((x - y) / top).astype(scale_dtype) for x, y in [(scale, low), (scales, lows)])
    zero, zeros = (
        np.full(x.shape, 2 ** (bits - 1))
        if symmetric
        else np.clip(np.rint(-x / np.float32(y)), 1, top)
        for x, y in [(low, scale), (lows, scales)]
    )
    codes = np.clip(np.rint(w / np.float32(scales)) + zeros, 0, top)
    return codes, scale, zero, (codes - zeros) * np.float64(scales)


def pack(codes, bits=4, order=None):
    """Along the last axis, the first code in a word's lowest bits."""
    runs = codes.astype(np.uint32).reshape(len(codes), -1, 32 // bits)[..., order or slice(None)]
    return (runs << np.arange(0, 32, bits, dtype=np.uint32)).sum(2, np.uint32).view(np.int32)


def shuffled(w, group, bits, symmetric, act_order, scale_dtype=np.float16):
    """In act-order, layers of one input share a g_idx, unless it is "own"."""
    order = np.arange(w.shape[1])
    if act_order:
        seed = w.view(np.uint32)[0, 0] if act_order == "own" else 0
        order = np.random.default_rng(seed).permutation(order)
    codes, scale, zero, meant = unsigned(w[:, order], bits, group, symmetric, scale_dtype)
    back = np.argsort(order)
    return codes[:, back], scale, zero, meant[:, back], np.int32(back // (group or len(back)))


def gptq(group, bits=4, version=1, symmetric=False, act_order=False):
    def write(w):
        codes, scale, zero, meant, groups = shuffled(w, group, bits, symmetric, act_order)
        qzeros = pack(zero.T - (version == 1), bits)
        tensors = {"qweight": pack(codes, bits).T, "qzeros": qzeros, "scales": scale.T}
        return tensors | {"g_idx": groups}, meant

    return write


AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def awq(w):
    codes, scale, zero, meant = unsigned(w, 4, 32, symmetric=False)
    qweight, qzeros = (pack(x.T, order=AWQ_ORDER) for x in (codes, zero))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scale.T}, meant


def pack_quantized(group, bits=4, symmetric=True, act_order=False):
    def write(w):
        codes, scale, zero, meant, groups = shuffled(w, group, bits, symmetric, act_order, bfloat16)
        tensors = {"weight_packed": pack(codes, bits), "weight_scale": scale}
        tensors["weight_shape"] = np.int64(w.shape)
        if not symmetric:
            tensors["weight_zero_point"] = pack(zero.T).T
        return tensors | ({"weight_g_idx": groups} if act_order else {}), meant

    return write


def compressed(layout, activations=None, **weights):
    weights = {"type": "float" if "float" in layout else "int", "num_bits": 8} | weights
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
    }


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
E4M3 = float8_e4m3fn

FORMATS = {
    "fp8 by tensor": (FP8, eight_bits(E4M3, (0, 0), shape=())),
    "fp8 by block": (
        FP8 | {"weight_block_size": [32, 32], "fmt": "e4m3"},
        eight_bits(E4M3, (32, 32), "weight_scale_inv"),
    ),
    "fp8 by partial block": (
        FP8 | {"weight_block_size": [48, 48]},
        eight_bits(E4M3, (48, 48), "weight_scale_inv", bfloat16),
    ),
    "compressed fp8 by tensor": (
        compressed("float-quantized", strategy="tensor"),
        eight_bits(E4M3, (0, 0), shape=1),
    ),
    "compressed fp8 by channel": (
        compressed("float-quantized", strategy="channel"),
        eight_bits(E4M3, (1, 0), scale_dtype=bfloat16),
    ),
    "compressed fp8 by block": (
        compressed("float-quantized", strategy="block", block_structure=[16, 32]),
        eight_bits(E4M3, (16, 32)),
    ),
    "compressed int8": (
        compressed("int-quantized", strategy="channel"),
        eight_bits(np.int8, (1, 0)),
    ),
    "compressed int8 with zero points": (
        compressed("int-quantized", strategy="channel", symmetric=False),
        eight_bits(np.int8, (1, 0), zero=-9),
    ),
    "packed int8": (compressed("pack-quantized", strategy="channel"), pack_quantized(0, bits=8)),
    "packed int4": (compressed("pack-quantized", **INT4), pack_quantized(32)),
    "packed int4 with zero points": (
        compressed("pack-quantized", **INT4, symmetric=False),
        pack_quantized(32, symmetric=False),
    ),
    "packed int4 in act-order": (
        compressed("pack-quantized", **INT4, actorder="group"),
        pack_quantized(32, act_order=True),
    ),
    "gptq": (GPTQ, gptq(32)),
    "gptq v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, gptq(32, version=2)),
    "gptq by row": (GPTQ | {"group_size": -1, "sym": True}, gptq(0, symmetric=True)),
    "gptq with a partial group": (GPTQ | {"group_size": 64}, gptq(64)),
    "gptq in act-order": (GPTQ | {"desc_act": True}, gptq(32, act_order=True)),
    "gptq in 8 bits": (GPTQ | {"bits": 8}, gptq(32, bits=8)),
    "gptq in 8 bits, symmetric": (GPTQ | {"bits": 8}, gptq(32, bits=8, symmetric=True)),
    "awq": (AWQ, awq),
}


def quantize(weights, write, chosen=lambda name: name.endswith("_proj")):
    """Gives the checkpoint's tensors, and plain weights that mean the same."""
    stored, meant = dict(weights), dict(weights)
    for name in (name.removesuffix(".weight") for name in weights):
        if chosen(name):
            tensors, meant[f"{name}.weight"] = write(np.float32(stored.pop(f"{name}.weight")))
            stored |= {f"{name}.{ending}": tensor for ending, tensor in tensors.items()}
    return stored, meant
