"""Known values are found again from noisy data."""

import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim, training, viz
from forcetrack.errors import UserError
from tests.scenes import FLOOR, G, body, motors, xml

SLIDES = '<joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide" axis="0 0 1"/>'
PUCK = xml(FLOOR, body("puck", "sphere", 0.05, (0, 0, 0.05), joint=SLIDES), extra=motors(("x", 1)))
POSITION = {"position": {"of": "puck", "axes": "xz"}}
FORCE = {"force": {"between": ["puck", "floor"], "axes": "xz"}}


def away(value, factor, least=None, most=None):
    return {"fit": [least or value / 10, most or value * 10], "start": value * factor}


def noisy(values, rng):
    values = np.asarray(values)
    return values + 0.01 * np.sqrt(np.mean(values**2, 0)) * rng.normal(size=values.shape)


def experiment(tmp_path, **sections):
    (tmp_path / "puck.xml").write_text(PUCK)
    return {"scene": str(tmp_path / "puck.xml"), **sections}


def slides(pushes, mass=2.0, friction=0.3):
    """From the closed form, with no simulator."""
    time, rng = np.arange(101) / 200, np.random.default_rng(0)
    positions = [
        np.stack([(push / mass - friction * G) * time**2 / 2, 0 * time + 0.05], 1) for push in pushes
    ]
    return [
        {"time": time, "position": noisy(x, rng), "push": 0 * time + push}
        for x, push in zip(positions, pushes, strict=True)
    ]


def sliding_fit(tmp_path, pushes):
    sections = {
        "bodies": {"puck": {"mass": away(2, 3)}},
        "contacts": [{"between": ["puck", "floor"], "friction": away(0.3, 3, most=1.5)}],
    }
    return training.identify(
        experiment(tmp_path, measured=POSITION, actions={"actuator0": "push"}, **sections),
        trials=slides(pushes),
    )


def test_mass_and_friction_from_several_pushes(tmp_path):
    fit = sliding_fit(tmp_path, [8, 10, 13, 17, 22, 28])
    for found, true in zip(fit.report["values"].values(), (2, 0.3), strict=True):
        assert found["value"] == pytest.approx(true, rel=0.02)
        assert abs(found["value"] - true) < 4 * found["standard_error"] < 0.1 * true
    assert fit.report["problems"] == []
    assert fit.report["errors"]["position"]["held_out"] < 0.01
    assert len(viz.plot_fit(fit).axes) == 4
    fit.save(tmp_path / "values.yaml")
    (tmp_path / "task.yaml").write_text(
        "scene: puck.xml\nvalues: values.yaml\ntargets: {a: {body: puck, value: 20}}"
    )
    assert training.load_task(tmp_path / "task.yaml").system.parameters.body_mass[1] == pytest.approx(
        2, rel=0.02
    )


def test_one_push_level_cannot_tell_mass_from_friction(tmp_path):
    report = sliding_fit(tmp_path, [12] * 6).report
    assert report["inseparable"] == [["bodies.puck.mass", "contacts.puck-floor.friction"]]
    assert "cannot be told apart" in report["problems"][0]


@pytest.mark.parametrize("factor", [3, 1 / 3])
@pytest.mark.parametrize("law", [{"restitution": 0.3}, {"stiffness": 4000, "damping": 15}], ids=str)
def test_bounces(tmp_path, law, factor):
    true = sim.loads(PUCK).with_contact("puck", "floor", friction=0.2, **law).with_body("puck", mass=0.7)
    rng, trials = np.random.default_rng(1), []
    for _ in range(8):
        state = sim.pipeline.init(
            true, jnp.array([0, rng.uniform(0.1, 0.3)]), jnp.array([rng.uniform(1, 2), 0])
        )
        record = sim.rollout(true, state, None, 160, 5)
        force = noisy(record.contact_force("puck")[:, ::2], rng) + np.array([0, 0.8])
        trials.append(
            {"time": record.time, "position": noisy(record.position("puck")[:, ::2], rng), "force": force}
        )
    contact = {
        name: away(x, factor, most=1 if x < 1 else None) for name, x in {"friction": 0.2, **law}.items()
    }
    measured = POSITION | {"force": FORCE["force"] | {"offset": [0, {"fit": [-5, 5]}]}}
    sections = {
        "bodies": {"puck": {"mass": away(0.7, 1 / factor)}},
        "contacts": [{"between": ["puck", "floor"], **contact}],
    }
    found = training.identify(experiment(tmp_path, measured=measured, **sections), trials=trials).values
    expected = {f"contacts.puck-floor.{name}": x for name, x in {"friction": 0.2, **law}.items()}
    assert found.pop("measured.force.offset.1") == pytest.approx(0.8, abs=0.05)
    assert found == pytest.approx(expected | {"bodies.puck.mass": 0.7}, rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bodies": {}}, "nothing to fit"),
        ({"bodies": {"puck": {"mass": {"uniform": [1, 2]}}}}, r"write \{fit"),
        ({"bodies": {"puck": {"mass": {"fit": [1, 2], "start": 3}}}}, "within the bounds"),
        ({"measured": {"position": {"of": "puck"}}}, "this takes 3 columns"),
        ({"measured": {"velocity": {"of": "puck", "axes": "x"}}}, "no column 'velocity'"),
        ({"actions": {"motor": "push"}}, "no actuator 'motor'"),
    ],
)
def test_a_mistake(tmp_path, change, message):
    sections = {"bodies": {"puck": {"mass": away(2, 3)}}, "measured": POSITION} | change
    with pytest.raises(UserError, match=message):
        training.identify(experiment(tmp_path, **sections), trials=slides([10]))
