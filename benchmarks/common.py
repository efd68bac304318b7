"""What the benchmarks share. Importing this also puts the tests' kit on the path."""

import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kit import CORPUS, SEDSTREAM

AUDIO = CORPUS / "audio"


def sedstream(*arguments, **options):
    """Run a command, and return its stdout."""
    result = subprocess.run([*SEDSTREAM, *map(str, arguments)], capture_output=True, **options)
    if result.returncode:
        sys.exit(result.stderr.decode())
    return result.stdout.decode()
