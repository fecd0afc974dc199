"""Runs pytest for Meson, which needs exit status 77 to report that everything was skipped."""

import importlib.util
import os
import sys

SKIPPED = 77


class PassCounter:
    passed = 0

    def pytest_runtest_logreport(self, report):
        self.passed += report.when == "call" and report.passed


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
    status = pytest.main(["-q", "-rs", "-p", "no:cacheprovider", *sys.argv[1:]], [counter])
    return SKIPPED if status == 0 and not counter.passed else status


if __name__ == "__main__":
    sys.exit(main())
