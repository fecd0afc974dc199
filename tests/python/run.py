"""Runs pytest for Meson, which needs exit status 77 to report that everything was skipped."""

import importlib.util
import itertools
import os
import sys
import zlib

SKIPPED = 77


class PassCounter:
    passed = 0

    def pytest_runtest_logreport(self, report):
        self.passed += report.when == "call" and report.passed


class Sampler:
    """--one-in=N runs a seeded sample of each test's cases, and at least one of them."""

    def pytest_addoption(self, parser):
        about = "run one in N of each test's cases, unless KILN_TEST_FULL is set"
        parser.addoption("--one-in", type=int, default=1, metavar="N", help=about)

    def pytest_collection_finish(self, session):
        """By now, -m and -k have made their choice."""
        gap = 1 if os.environ.get("KILN_TEST_FULL") else session.config.getoption("one_in")
        items, kept = session.items, set()
        for _, cases in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
            kept.update(sorted(cases, key=lambda item: zlib.crc32(item.name.encode()))[::gap])
        session.config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def main():
    obstacles = [
        f"{package} is not installed; tools/test installs it"
        for package in ("pytest", "numpy", "ml_dtypes", "safetensors")
        if not importlib.util.find_spec(package)
    ]
    if obstacle := os.environ.get("KILN_TEST_OBSTACLE") or next(iter(obstacles), None):
        print(f"skipped: {obstacle}")
        return SKIPPED
    import pytest

    counter = PassCounter()
    status = pytest.main(
        ["-q", "-rs", "-p", "no:cacheprovider", *sys.argv[1:]], [counter, Sampler()]
    )
    return SKIPPED if status == 0 and not counter.passed else status


if __name__ == "__main__":
    sys.exit(main())
