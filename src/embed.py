#!/usr/bin/env python3
"""Writes the templates and built-in specs as C strings: embed.py ROOT OUTPUT.c DEPFILE."""

import re
import sys
from pathlib import Path

# The control character that a template holds in place of each phrase. The expander looks for its
# directives before it writes these out, and skips only tabs to find them.
PHRASES = {
    0x01: b"Index",
    0x02: b"value",
    0x03: b"void ",
    0x04: b"TILE_",
    0x05: b") {",
    0x06: b" < ",
    0x07: b" == ",
    0x08: b" / ",
    ord("\t"): b"    ",
    0x10: b"#pragma unroll",
    0x11: b"const Parameters &p",
    0x12: b"const ",
    0x13: b"constexpr ",
    0x14: b"DEVICE ",
    0x15: b"for (int ",
    0x16: b"return ",
    0x17: b"template <",
    0x18: b"threadIdx.x",
    0x19: b"WARP_THREADS",
    0x1A: b"int ",
    0x1B: b", ",
    0x1C: b" = ",
    0x1D: b" + ",
    0x1E: b" * ",
    0x1F: b");",
}


def literal(content: bytes) -> str:
    """One C string literal a line. '?' is escaped because C11 has trigraphs."""

    def escape(byte: int) -> str:
        plain = 32 <= byte < 127 and chr(byte) not in '"\\?'
        return chr(byte) if plain else f"\\{byte:03o}"

    lines = content.splitlines(keepends=True) or [b""]
    return "\n".join('     "' + "".join(map(escape, line)) + '"' for line in lines)


def compact(template: bytes) -> bytes:
    """Saves room as embedded.h describes. Every line keeps its number."""
    opening, body = re.split(rb"(?m)^(?!//)", template, maxsplit=1)
    body = re.sub(rb"(?m)(^| ) *//.*| */\*.*?\*/", b"", body)
    body = re.sub(rb" +(?=\\\n)", b" ", body)  # the spaces that align a macro's lines
    for code, phrase in PHRASES.items():
        body = body.replace(phrase, bytes([code]))
    return opening + body


def table(variable: str, files: list[tuple[str, Path]]) -> str:
    seen: dict[str, Path] = {}
    rows = []
    for name, path in sorted(files):
        if seen.setdefault(name, path) != path:
            sys.exit(f"{path} and {seen[name]} are both called {name}")
        content = path.read_bytes().replace(b"\r\n", b"\n")
        if path.suffix != ".json":
            content = compact(content)
        rows.append(f'    {{"{name}",\n{literal(content)},\n     {len(content)}}},\n')
    return f"const embedded_file {variable}[] = {{\n{''.join(rows)}    {{0}},\n}};\n"


def main() -> None:
    root, output, depfile = map(Path, sys.argv[1:])
    templates, specs = root / "templates", root / "specs"
    paths = [*templates.rglob("*.cu"), *templates.rglob("*.h")]
    sources = [(path.relative_to(templates).as_posix(), path) for path in paths]
    builtins = [(path.stem, path) for path in specs.glob("*/*.json")]
    tables = table("embedded_templates", sources) + table("embedded_specs", builtins)
    phrases = "".join(
        f"    [{code}] = {literal(phrase).strip()},\n" for code, phrase in PHRASES.items()
    )
    tables += f"const char *const embedded_phrases[EMBEDDED_CODES] = {{\n{phrases}}};\n"
    output.write_text('#include "base/embedded.h"\n\n' + tables)

    # The folders are dependencies too, so that adding a file is enough to have it built in.
    watched = [templates, specs, *templates.rglob("*"), *specs.rglob("*")]
    names = " ".join(str(path).replace(" ", "\\ ") for path in watched)
    depfile.write_text(f"{output}: {names}\n")


if __name__ == "__main__":
    main()
