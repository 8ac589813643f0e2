"""Compare the wrapped default booster with that of an earlier release.

python -m benchmarks.models.release DATA_FOLDER CHECKOUT [--time]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib


def run(checkout, splits):
    """Return each split's results, from a process that imports that checkout."""
    script = Path(__file__).with_name("wrapped_fit.py")
    env = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("splits", "results")]
        joblib.dump(splits, files[0])
        subprocess.run([sys.executable, "-P", script, *files], env=env, check=True)
        return joblib.load(files[1])
