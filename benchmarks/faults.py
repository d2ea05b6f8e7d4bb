"""Kill a training at random moments, and check that it ends as one that was left alone.

python -m benchmarks.faults [kills]
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import safetensors.numpy

from forcetrack import training

# With a checkpoint after every update, most moments fall within a write.
EAGER = "from forcetrack.training.runs import train_loop; train_loop.SAVE_INTERVAL = -1; from forcetrack.cli import main; main()"
TASK = ["ball_hold", "train.updates=1500", "episode.seconds=0.2", "episode.start_gap=[0, 0.01]"]


def start(folder: Path, eager: bool = True) -> subprocess.Popen[bytes]:
    command = [
        sys.executable,
        *(("-c", EAGER) if eager else ("-m", "forcetrack")),
        "train",
        *TASK,
        "--out",
        folder,
        "--resume",
    ]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def changed(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 50
    random.seed(kills)
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job would pass on that it ignores it.
    with tempfile.TemporaryDirectory() as name:
        whole, parts, reached = Path(name, "whole"), Path(name, "parts"), []
        twins = [start(whole), start(whole)]
        assert sorted(b"another process" in twin.communicate()[1] for twin in twins) == [False, True]
        for kill in range(kills):
            process, before = start(parts, kill % 5 > 0), changed(parts / "metrics.csv")
            while kill % 5 and changed(parts / "metrics.csv") == before and process.poll() is None:
                time.sleep(0.002)
            time.sleep(random.uniform(0, 0.2) if kill % 5 else random.uniform(0.3, 3))
            process.send_signal(stop := random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]))
            errors = process.communicate()[1]
            assert process.returncode and b"Traceback" not in errors, (stop, errors.decode())
            if (parts / "checkpoint.safetensors").exists():
                reached.append(len(training.load_run(parts).metrics["loss"]))
        assert start(parts).wait() == 0
        assert (whole / "metrics.csv").read_bytes() == (parts / "metrics.csv").read_bytes()
        for file in ("checkpoint.safetensors", "best.safetensors"):
            np.testing.assert_equal(
                *(safetensors.numpy.load_file(folder / file) for folder in (whole, parts))
            )
        print(
            f"Every checkpoint opened, at {len(set(reached))} different updates, and the result is the same bit for bit."
        )
