"""Figures and films show what was recorded."""

import av
import numpy as np
import pytest
from PIL import Image

from forcetrack import sim, viz
from forcetrack.errors import UserError
from forcetrack.viz import stage, traces
from forcetrack.viz.raster import Camera
from tests.viz.records import NAMES, bouncing, resting


def test_a_run_has_every_panel(quick_run, tmp_path):
    figure = viz.plot(quick_run, seed=2, baseline=False)
    labels = {axes.get_ylabel().split("\n")[-1]: axes for axes in figure.axes}
    units = {
        "force [N]",
        "error [N]",
        "height [m]",
        "velocity [m/s]",
        "action [ctrl]",
        "energy [J]",
        "RMS error [N]",
    }
    assert set(labels) == units
    np.testing.assert_array_equal(
        labels["force [N]"].lines[0].get_ydata(), quick_run.rollout(2).normal_force("ball")
    )
    viz.save({"one": quick_run, "worlds": quick_run.rollout(range(3))}, tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(UserError, match="must end in one of"):
        viz.save(quick_run, tmp_path / "a.jpg")


def test_thinning_keeps_a_peak_of_one_row_in_100000():
    values = np.random.default_rng(0).normal(size=100_003)
    values[[777, -2]] = 50, -60
    time, kept = traces.thinned(np.arange(len(values)), values)
    assert len(kept) < 2100
    assert (time[kept.argmax()], kept.max(), kept.min()) == (777, 50, -60)


def test_names_stay_text():
    figure = viz.plot({NAMES[1]: resting()})
    assert figure.encoded("png").startswith(b"\x89PNG")
    assert "<b>" not in resting()._repr_html_().replace("<p><b>", "")


def test_an_arrow_is_the_recorded_force_even_of_an_impact_between_frames():
    record = bouncing()
    scene = stage.stage(traces.gather(record), 0.04)
    forces = np.asarray(record.contact_force("ball"))
    assert np.count_nonzero(forces[:, 2]) < 10
    np.testing.assert_allclose(scene.actors[0].forces[:, 0].max(0), forces.max(0))

    still = stage.stage(traces.gather(resting()), 0.04)
    np.testing.assert_allclose(np.sort(still.actors[0].forces[-1, :, 2]), [9.81, 19.62], rtol=1e-3)
    pixels = np.asarray(Camera(still, 400).picture(-1), int)
    red = abs(pixels - stage.ARROW_COLOUR).sum(2) < 60
    metres = sorted(np.ptp(np.flatnonzero(half.any(1))) / 200 * still.radius for half in np.split(red, 2, 1))
    np.testing.assert_allclose(
        np.array(metres) * still.newtons / np.linalg.norm(stage.VIEW[:2]), [9.81, 19.62], rtol=0.1
    )


def test_two_seconds_play_for_two_seconds(tmp_path):
    for name in ("a.gif", "a.mp4"):
        viz.save(bouncing(), tmp_path / name)
    with Image.open(tmp_path / "a.gif") as gif:
        assert sum(gif.seek(i) or gif.info["duration"] for i in range(gif.n_frames)) == 2000
    with av.open(tmp_path / "a.mp4") as film:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in film.decode(video=0)]
        assert film.duration == pytest.approx(2e6)
    assert np.count_nonzero(abs(frames[0] - frames[8])[:, :400] > 40) > 2000


def test_a_world_that_blew_up_can_be_drawn(tmp_path):
    record = bouncing()
    record = record.replace(
        positions=record.positions.at[100:].set(np.nan), rotations=record.rotations.at[100:].set(np.inf)
    )
    record.save(tmp_path / "a.npz")
    for name in ("a.png", "a.html"):
        viz.save(sim.load_record(tmp_path / "a.npz"), tmp_path / name)
        assert (tmp_path / name).stat().st_size > 10_000
