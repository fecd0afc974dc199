#!/usr/bin/env python3
"""Runs kiln on a real model's embedding table, and compares the results with PyTorch's bit for bit.

`fetch` needs the network, and the packages torch, numpy, safetensors, tokenizers and
huggingface_hub. `check` needs only the first three, and a built kiln.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TENSOR = "embeddings.word_embeddings.weight"
BIAS = "embeddings.LayerNorm.bias"
SENTENCE = (
    "It was the best of times, it was the worst of times, it was the age of wisdom, "
    "it was the age of foolishness, it was the epoch of belief, it was the epoch of incredulity."
)
PADDING = 0
SCALE = 19.6  # about the square root of the width, and not exact in any floating type

HERE = Path(__file__).resolve().parent
SPEC = HERE / "scale_shift_clamp.json"
BUILT = HERE.parents[1] / "build" / "tools"


def fetch(options: argparse.Namespace) -> int:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # a step of its own since tokenizers 1.0
        tokenizer = tokenizer.compile()
    ids = [token for token in tokenizer.encode(SENTENCE).ids if token != PADDING]
    options.folder.mkdir(parents=True, exist_ok=True)
    save_file({TENSOR: weights[TENSOR].half()}, options.folder / "table.safetensors")
    np.save(options.folder / "bias.npy", weights[BIAS].half().numpy())
    np.save(options.folder / "ids.npy", np.array(ids, np.int64))
    print(f"{options.folder}: a table of {list(weights[TENSOR].shape)} and {len(ids)} token ids")
    return 0


def run(*command: object) -> None:
    words = [str(word) for word in command]
    print("$", *words, flush=True)
    if status := subprocess.run(words, check=False).returncode:
        sys.exit(f"{words[0]} ended with status {status}")


def same_bits(title: str, got: torch.Tensor, expected: torch.Tensor) -> bool:
    same = got.dtype == expected.dtype and torch.equal(
        got.view(torch.int16), expected.cpu().view(torch.int16)
    )
    print(f"{title}: {list(got.shape)} {'matches' if same else 'DIFFERS FROM'} PyTorch bit for bit")
    return bool(same)


def check(options: argparse.Namespace) -> int:
    table, ids, bias = (options.folder / x for x in ("table.safetensors", "ids.npy", "bias.npy"))
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")

    def read(path: Path) -> torch.Tensor:
        return torch.from_numpy(np.load(path))

    # kiln works in f32 and rounds once, on store.
    rows = torch.nn.functional.embedding(read(ids).to(device), load_file(table)[TENSOR].to(device))
    out = (rows.float() * SCALE + read(bias).to(device).float()).clamp(-1, 1).half()

    with tempfile.TemporaryDirectory() as scratch:
        rows_file, out_file = Path(scratch, "rows.npy"), Path(scratch, "out.npy")
        saved = [Path(scratch, f"{way}.safetensors") for way in ("stream", "graph")]
        kiln_run = options.kiln, "run", "--verbose", "--device", device
        run(
            *kiln_run,
            "embedding",
            f"ids={ids}",
            f"table={table}:{TENSOR}",
            "-o",
            f"out={rows_file}",
        )
        operands = f"x={rows_file}", f"bias={bias}", f"scale={SCALE}"
        run(*kiln_run, SPEC, *operands, "-o", f"out={out_file}")
        run(options.embed, device, SPEC, table, ids, bias, SCALE, *saved)
        verdicts = [
            same_bits("kiln run embedding", read(rows_file), rows),
            same_bits(f"kiln run {SPEC.name}", read(out_file), out),
        ]
        for path in saved:
            results = load_file(path)
            verdicts += [
                same_bits(f"embed, {path.stem}, embedding", results["rows"], rows),
                same_bits(f"embed, {path.stem}, {SPEC.name}", results["out"], out),
            ]
    return 0 if all(verdicts) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    fetcher = commands.add_parser("fetch", help=f"save the table of {MODEL} and a sentence's ids")
    checker = commands.add_parser("check", help="run the kiln command and embed.c on them")
    for command, action in (fetcher, fetch), (checker, check):
        command.add_argument("folder", type=Path)
        command.set_defaults(action=action)
    checker.add_argument("--device", help="cuda[:N] or cpu (default: cuda if PyTorch sees a GPU)")
    checker.add_argument("--kiln", default=BUILT / "cli" / "kiln", help="the kiln command")
    checker.add_argument("--embed", default=BUILT / "examples" / "embed", help="embed.c, built")
    options = parser.parse_args()
    return int(options.action(options))


if __name__ == "__main__":
    sys.exit(main())
