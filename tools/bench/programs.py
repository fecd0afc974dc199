"""Where the examples and the built programs are."""

import os
from pathlib import Path

from kiln._library import library_path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def built(variable: str, path: str) -> str:
    """What the environment variable names, or else tools/`path` in the library's build folder."""
    return os.environ.get(variable, str(Path(library_path()).parents[1] / "tools" / path))


def example_command(name: str) -> list[str]:
    """With this checkout's specs, wherever the example was built."""
    program = built(f"KILN_{name.upper()}_EXAMPLE", f"examples/{name}/{name}")
    return [program, "--specs", str(EXAMPLES / name / "specs")]
