#!/usr/bin/env python3
"""Checks the llama example against transformers, on a model's folder and some token ids.

In f32 the logits must agree and the tokens be the same. In 16 bits the logits must be at most twice
as far from transformers' f32 ones as its own in that type are.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

BUILT = Path(__file__).resolve().parents[3] / "build" / "tools" / "examples" / "llama" / "llama"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
F32_TOLERANCE = 1e-3


def their_logits(folder: Path, ids: Sequence[int], dtype: str, device: str) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype]).to(device)
    with torch.no_grad():
        logits: torch.Tensor = model(torch.tensor([ids], device=device)).logits[0]
    return logits.float().cpu()


def compare(
    program: Sequence[str], folder: Path, prompt: Sequence[int], dtype: str, device: str
) -> tuple[bool, str]:
    """Whether they agree over 20 tokens, and the figures."""
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "logits.npy")
        options = ["--endless", "--device", device, "--dtype", dtype, "--logits", str(saved)]
        printed = subprocess.check_output([*program, *options, folder, *map(str, prompt)])
        ours = torch.from_numpy(np.load(saved))
    tokens = [int(word) for word in printed.split()]
    ids = [*prompt, *tokens[:-1]]
    exact = their_logits(folder, ids, "f32", device)[-len(tokens) :]
    if dtype == "f32":
        gap, same = (ours - exact).abs().max().item(), exact.argmax(1).tolist() == tokens
        verdict = "the same" if same else "DIFFERENT"
        return same and gap <= F32_TOLERANCE, f"logits within {gap:.2g}; the tokens are {verdict}"
    theirs = their_logits(folder, ids, dtype, device)[-len(tokens) :]
    largest = [(each - exact).abs().max().item() for each in (ours, theirs)]
    typical = [(each - exact).square().mean().sqrt().item() for each in (ours, theirs)]
    return largest[0] <= 2 * largest[1] and typical[0] <= 2 * typical[1], (
        f"from f32, kiln's and transformers' logits are at most {largest[0]:.3g} and "
        f"{largest[1]:.3g} away, with root mean squares of {typical[0]:.3g} and {typical[1]:.3g}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("ids", type=int, nargs="+")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--llama", default=str(BUILT), help="the example, built")
    asked = parser.parse_args()
    agree, figures = compare([asked.llama], asked.folder, asked.ids, asked.dtype, asked.device)
    print(figures)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
