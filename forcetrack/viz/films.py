"""The scene beside its forces with a moving cursor, as a GIF or an MP4."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image, ImageDraw

from forcetrack.errors import UserError
from forcetrack.viz import plots
from forcetrack.viz.raster import Camera
from forcetrack.viz.stage import ARROW_COLOUR, stage
from forcetrack.viz.traces import Trace, seconds

RATE = 25  # [frames/s] A GIF counts in hundredths of a second, so this one is exact.
LONGEST = 30  # [s] By default a longer record is sped up to fit.
MOST_SECONDS = 120
_HEIGHT, _PLOT_WIDTH, _DPI = 400, 560, 80


def frames(traces: Sequence[Trace], speed: float | None = None) -> Iterator[Image.Image]:
    length = seconds(traces)
    speed = speed or math.ceil(length / LONGEST - 1e-6)
    if length / speed > MOST_SECONDS:
        raise UserError(
            f"a film may last {MOST_SECONDS} s, so its speed must be at least {length / MOST_SECONDS:.3g}"
        )
    scene = stage(traces, min(speed / RATE, length))
    camera, figure = Camera(scene, _HEIGHT), plots.strip(traces, (_PLOT_WIDTH / _DPI, _HEIGHT / _DPI))
    figure.set_dpi(_DPI)
    canvas, background = FigureCanvasAgg(figure), Image.new("RGB", (_HEIGHT + _PLOT_WIDTH, _HEIGHT))
    canvas.draw()
    background.paste(Image.fromarray(np.asarray(canvas.buffer_rgba())), (_HEIGHT, 0))
    top, bottom = _HEIGHT - figure.axes[0].bbox.y1, _HEIGHT - figure.axes[-1].bbox.y0
    bar = float(f"{scene.newtons * scene.radius / 2:.1g}")
    for frame, time in enumerate(scene.times[1:], 1):
        image = background.copy()
        image.paste(camera.picture(frame))
        pen, cursor = ImageDraw.Draw(image), _HEIGHT + figure.axes[0].transData.transform((time, 0))[0]
        pen.line([cursor, top, cursor, bottom], ARROW_COLOUR)
        pen.text((8, 6), f"{time:.2f} s" + f"   {speed:g}x speed" * (speed != 1), "black", font_size=14)
        pen.line([8, 32, 8 + bar / scene.newtons / scene.radius * _HEIGHT / 2, 32], ARROW_COLOUR, 3)
        pen.text((8, 36), f"{bar:g} N", ARROW_COLOUR, font_size=13)
        yield image


def as_gif(images: Iterator[Image.Image]) -> bytes:
    """With one palette for all frames, so that only what changes is stored."""
    first, data = next(images), io.BytesIO()
    palette = first.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    reduced = (
        x.quantize(palette=palette, dither=Image.Dither.NONE) for x in itertools.chain([first], images)
    )
    next(reduced).save(data, "GIF", save_all=True, append_images=reduced, duration=1000 // RATE, loop=0)
    return data.getvalue()


def as_mp4(images: Iterator[Image.Image]) -> bytes:
    import av

    data = io.BytesIO()
    with av.open(data, "w", format="mp4") as film:
        stream = film.add_stream(
            "libx264", RATE, {"crf": "20", "preset": "fast"}, width=_HEIGHT + _PLOT_WIDTH, height=_HEIGHT
        )
        for image in itertools.chain(map(av.VideoFrame.from_image, images), [None]):
            film.mux(stream.encode(image))
    return data.getvalue()
