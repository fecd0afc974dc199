#!/usr/bin/env python3
"""Turns text into a model's token ids, and ids on standard input back into text.

It needs the package tokenizers.
"""

import argparse
import sys
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one with a tokenizer.json")
    parser.add_argument("text", nargs="?", help="what to encode; without it, ids are decoded")
    options = parser.parse_args()
    path = options.folder / "tokenizer.json"
    if not path.is_file():
        parser.error(f"there is no {path}")
    tokenizer = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # a step of its own since tokenizers 1.0
        tokenizer = tokenizer.compile()
    if options.text is not None:
        print(*tokenizer.encode(options.text).ids)
        return
    words = sys.stdin.read().split()
    if not all(word.isdecimal() for word in words):
        parser.error("want token ids on standard input")
    print(tokenizer.decode([int(word) for word in words]))


if __name__ == "__main__":
    main()
