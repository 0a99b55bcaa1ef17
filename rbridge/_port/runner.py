"""Runs a ported script, and pickles the fields of its variables.

Arguments: SCRIPT PICKLE_PATH. Standard input has one variable on each line.
"""

import pickle
import runpy
import sys
from pathlib import Path

from rbridge._fields import flatten_result


def main() -> None:
    script_path, pickle_path = sys.argv[1:]
    variables = sys.stdin.buffer.read().decode().split()
    namespace = runpy.run_path(script_path, run_name="__main__")
    results = {name: flatten_result(namespace[name]) for name in variables}
    Path(pickle_path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
