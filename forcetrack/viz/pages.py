"""One HTML file that plays offline: viser's player, with the force plot beside it."""

import base64
import html
import string
from collections.abc import Sequence

from forcetrack.viz import plots, scenery
from forcetrack.viz.stage import stage
from forcetrack.viz.traces import Trace, seconds

RATE = 50  # [frames/s]
MOST_FRAMES = 2000  # A longer record keeps its speed, and has fewer frames in a second.

_PAGE = string.Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' 'unsafe-eval' data: blob:">
<title>$title</title>
<style>
  body { margin: 0; display: flex; height: 100vh; font: 14px sans-serif; background: white; color: black }
  iframe { flex: 1; min-width: 0; border: 0 }
  aside { width: min(45%, 105vh); align-self: center }
  figure { position: relative; margin: 0 }
  img { display: block; width: 100% }
  p { margin: 0.5em 1em }
  #cursor { position: absolute; top: $top%; bottom: $bottom%; left: $left%; border-left: 2px solid #d62728 }
</style>
<iframe title="Scene" srcdoc="$player"></iframe>
<aside>
  <p><b>$title</b></p>
  <figure><img alt="Force against time" src="data:image/png;base64,$plot"><div id="cursor"></div></figure>
  <p>An arrow of $length m is $newtons N. Drag to turn the scene, and scroll to zoom.</p>
</aside>
<script>
  (function follow() {
    const scrubber = document.querySelector("iframe").contentDocument?.querySelector("[role=slider]");
    const share = scrubber ? scrubber.getAttribute("aria-valuenow") / $seconds : 0;
    document.getElementById("cursor").style.left = $left + $width * Math.min(share, 1) + "%";
    requestAnimationFrame(follow);
  })();
</script>
</html>
""")


def page(traces: Sequence[Trace]) -> str:
    total = seconds(traces)
    interval = total / min(max(round(total * RATE), 1), MOST_FRAMES)
    scene = stage(traces, interval)
    with scenery.serving() as server:
        shown, recorder = scenery.Scenery(server, scene), server.get_scene_serializer()
        for frame in range(len(scene.times)):
            recorder.insert_sleep(interval * (frame > 0))
            shown.show(frame)
        player = recorder.as_html()
    figure = plots.strip(traces, (6.4, 5))
    picture, length = figure.encoded("png", 130), float(f"{scene.radius:.1g}")
    first, last = figure.axes[0].get_position(), figure.axes[-1].get_position()
    return _PAGE.substitute(
        title=html.escape(
            ", ".join(dict.fromkeys(" on ".join(gauge.between) for gauge in traces[0].gauges)) or "No contact"
        ),
        player=html.escape(player),
        plot=base64.b64encode(picture).decode(),
        top=100 * (1 - first.y1),
        bottom=100 * last.y0,
        left=100 * first.x0,
        width=100 * first.width,
        seconds=total,
        length=f"{length:g}",
        newtons=f"{length * scene.newtons:.3g}",
    )
