"""Running the real command line."""

import os
import subprocess
import sys


def run(*arguments, cwd, stdin=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "phase_memory", *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
