"""A digest of all that each of some short seeded runs learns: `python -m benchmarks.digests`.

A change that should not alter learning leaves them the same. They depend on the processor and on torch's version, so
compare before and after on one machine.
"""

import contextlib
import hashlib
import tempfile

import safetensors.numpy

from tests.stored.make_runs import RUNS, train


def digest(run):
    """Of the newest checkpoint's networks and optimisers, whatever their names."""
    files = max(run.path.glob("checkpoints/0*")).glob("*.safetensors")
    arrays = [a for file in files for name, a in safetensors.numpy.load_file(file).items() if "seen." not in name]
    return hashlib.sha256(b"".join(sorted(array.tobytes() for array in arrays))).hexdigest()[:16]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in RUNS:
            print(f"{name:10} {digest(train(name, 600))}", flush=True)
