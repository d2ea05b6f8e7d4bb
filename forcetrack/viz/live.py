"""A view on loopback that plays the newest checkpoint of a run while it trains."""

import dataclasses
import io
import threading
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from forcetrack.training.runs import checkpoints, directory
from forcetrack.training.runs.run import Run
from forcetrack.viz import pages, plots, scenery
from forcetrack.viz.stage import stage
from forcetrack.viz.traces import gather

_LOOK = 2.0  # [s] between looks at the checkpoint


def follow(run: Run, port: int, seed: int, announce: Callable[[str], None], stop: threading.Event) -> None:
    """Until `stop` is set. `announce` is told the address, and each checkpoint that is shown."""
    if run.folder is None:
        raise directory.RunError("only a run folder can be followed")
    last = run.folder / directory.CHECKPOINTS["last"]
    with scenery.serving(port) as server:
        announce(f"Following {run.folder} at http://127.0.0.1:{server.get_port()}")
        note, picture = server.gui.add_markdown(""), server.gui.add_image(np.zeros((1, 1, 3), np.uint8))
        shown, began = None, time.monotonic()
        while not stop.is_set():
            stored, updates = checkpoints.load(last, {"controller": run.controller})
            if shown is None or updates != run.updates:
                run = dataclasses.replace(run, controller=stored["controller"], updates=updates)
                traces = gather(run, seed)
                picture.image = np.asarray(
                    Image.open(io.BytesIO(plots.strip(traces, (5, 4)).encoded("png"))).convert("RGB")
                )
                note.content = f"Update {updates} of {run.config.train.updates}"
                scene = stage(traces, 1 / pages.RATE)
                with server.atomic():
                    shown = scenery.Scenery(server, scene)
                announce(note.content)
            until = time.monotonic() + _LOOK
            while time.monotonic() < until and not stop.wait(1 / pages.RATE):
                with server.atomic():
                    shown.show(int((time.monotonic() - began) * pages.RATE) % len(shown.stage.times))
