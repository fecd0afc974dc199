"""The kiln command, which pip installs beside this file."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).with_name("kiln-cli")
    if not command.is_file():
        sys.exit("kiln: only a package that pip installed has the command in it")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(command, ["kiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
