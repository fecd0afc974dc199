"""Finds libkiln, and turns its statuses into exceptions."""

import ctypes
import enum
import functools
import itertools
import os
from pathlib import Path

from kiln import _abi

SONAME = "libkiln.so.0"


class Status(enum.IntEnum):
    """kiln_status, less its prefix."""

    ARGUMENT = 1
    SPEC = 2
    FILE = 3
    MEMORY = 4
    NO_DEVICE = 5
    NO_KERNEL = 6
    COMPILE = 7
    DRIVER = 8
    BAD_ID = 9
    MISMATCH = 10
    UNSUPPORTED = 11


class Error(Exception):
    """A refused or failed call. `status` is a plain int only if the library is newer than this."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = next((known for known in Status if known == status), status)

    def __str__(self) -> str:
        return str(self.args[1])


def refusal(message: str) -> Error:
    return Error(Status.ARGUMENT, message)


def encode(text: str) -> bytes:
    if "\0" in text:
        raise refusal(f"{text!r} holds a NUL character")
    return os.fsencode(text)


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def library_path() -> str:
    """A file, or else the bare name for the system's loader to look up."""
    if named := os.environ.get("KILN_LIBRARY"):
        return os.path.abspath(named)
    package = Path(__file__).resolve().parent
    folders = [package]
    if package.parent.parts[-2:] == ("tools", "python"):
        folders.append(package.parents[2] / "build" / "src")
    files = (folder / name for folder in folders for name in (SONAME, "libkiln.so"))
    return next((str(file) for file in files if file.is_file()), SONAME)


@functools.cache
def library() -> ctypes.CDLL:
    """Opened on first use. Its functions that return a status raise Error instead."""

    def raise_failure(status: int, _function: object, _arguments: object) -> int:
        if status:
            raise Error(status, decode(loaded.kiln_last_error()))
        return status

    try:
        loaded = ctypes.CDLL(library_path())
        for name, (result, *parameters) in _abi.FUNCTIONS.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, parameters
            if result is _abi.STATUS:
                function.errcheck = raise_failure
    except (OSError, AttributeError) as problem:
        advice = "build or install kiln, or set KILN_LIBRARY to the path of libkiln.so"
        raise Error(Status.FILE, f"cannot load libkiln ({problem}): {advice}") from None
    return loaded


def version() -> str:
    """The version of the C library in use."""
    return decode(library().kiln_version())


def builtins() -> list[str]:
    """The names of the built-in ops, in alphabetical order."""
    names = map(library().kiln_builtin_name, itertools.count())
    return [decode(name) for name in itertools.takewhile(bool, names)]
