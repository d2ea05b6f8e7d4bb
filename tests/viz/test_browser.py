"""The page and the live view, in Chromium."""

import io
import queue
import shutil
import threading
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from forcetrack import training, viz
from forcetrack.viz import live
from tests.tasks import QUICK
from tests.viz.records import NAMES, bouncing, resting

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"])


def opened(browser, record, path):
    viz.save(record, path)
    page, requests = browser.new_context(offline=True, viewport={"width": 1300, "height": 500}).new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.frame_locator("iframe").locator("[role=slider]").wait_for(state="attached")
    assert not [url for url in requests if url.startswith(("http", "ws"))]
    return page


def green_row(page):
    """Where the mesh is drawn, from the top."""
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[:, :700]
    rows = np.nonzero(pixels[..., 1] - np.maximum(pixels[..., 0], pixels[..., 2]) > 25)[0]
    return rows.mean() if len(rows) > 30 else np.nan


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_the_scene_is_drawn_and_moves_with_the_network_off(browser, tmp_path):
    page = opened(browser, bouncing(), tmp_path / "a.html")
    player, rows = page.frames[1], []
    assert float(player.locator("[role=slider]").get_attribute("aria-valuemax")) == pytest.approx(2)
    eventually(lambda: rows.append(green_row(page)) or np.ptp([row for row in rows if row > 0] or [0]) > 40)
    player.locator("input").first.fill("0.01")
    eventually(lambda: green_row(page) < 160)
    player.locator("input").first.fill("0.37")
    eventually(lambda: green_row(page) > 260)
    cursor, plot = (page.locator(x).bounding_box() for x in ("#cursor", "img"))
    assert 0.2 < (cursor["x"] - plot["x"]) / plot["width"] < 0.4
    page.close()


def test_a_name_stays_text(browser, tmp_path):
    page = opened(browser, resting(), tmp_path / "a.html")
    assert all(name in page.locator("aside").inner_text() for name in NAMES)
    assert page.locator("b").count() == 1
    page.close()


def test_the_live_view_follows_the_newest_checkpoint(browser, tmp_path):
    def interrupt(metrics):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train("ball_hold", tmp_path, QUICK, report=interrupt)
    said, stop = queue.Queue(), threading.Event()
    server = threading.Thread(target=live.follow, args=(training.load_run(tmp_path), 0, 0, said.put, stop))
    server.start()
    page = browser.new_page(viewport={"width": 900, "height": 400})
    try:
        address = said.get(timeout=60).split()[-1]
        assert address.startswith("http://127.0.0.1:") and not address.endswith(":0")
        page.goto(address)
        page.get_by_text("Update 1 of 6").wait_for(timeout=60_000)
        training.train("ball_hold", tmp_path, QUICK, resume=True)
        page.get_by_text("Update 6 of 6").wait_for(timeout=60_000)
    finally:
        page.close()
        stop.set()
        server.join()
