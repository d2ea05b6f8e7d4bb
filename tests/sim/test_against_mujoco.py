"""Kinematics, dynamics and constraints against MuJoCo C, in float64."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim.dynamics import actuation, fluid, kinematics, smooth, tendons
from forcetrack.sim.solver import dense_lu
from tests import robots
from tests.scenes import FLOOR, body, words, xml

pytestmark = pytest.mark.usefixtures("float64")


def random_tree(seed):
    """Bodies with stacks of any joints at odd angles, driven in every supported way."""
    rng, scalars, drives = np.random.default_rng(seed), [], []

    def numbers(count, scale=0.3):
        return words(scale * rng.normal(size=count))

    def branch(name, depth):
        kinds = [["hinge"], ["slide", "hinge"], ["ball"], ["slide", "ball"], []][rng.integers(5)]
        joints = ""
        for index, kind in enumerate(["free"] if name == "b0" else kinds):
            extra = f'ref="{numbers(1)}" springref="{numbers(1)}"' * (kind in ("hinge", "slide"))
            placed = f'pos="{numbers(3)}" axis="{numbers(3)}"' * (kind != "free")
            joints += f'<joint name="{name}j{index}" type="{kind}" {placed} {extra} armature="0.02" damping="0.1" stiffness="0.7"/>'
            scalars.extend([f"{name}j{index}"] * bool(extra))
            how = rng.choice(["joint", "jointinparent"])
            drives.append(f'{how}="{name}j{index}" gear="{numbers(6, 1)}"')
        children = "".join(branch(f"{name}{k}", depth - 1) for k in range(rng.integers(1, 3) * (depth > 0)))
        drives.append(f'site="{name}" gear="{numbers(6, 1)}"')
        return (
            f'<body name="{name}" pos="{numbers(3)}" quat="{numbers(4)}" gravcomp="{rng.uniform()}">{joints}'
            f'<geom type="box" size="0.1 0.05 0.07" pos="{numbers(3)}" quat="{numbers(4)}" contype="0" conaffinity="0"/>'
            f'<site name="{name}" pos="{numbers(3)}" quat="{numbers(4)}"/>{children}</body>'
        )

    trees = branch("b0", 2) + branch("b1", 2)
    wraps = "".join(f'<joint joint="{joint}" coef="{numbers(1, 1)}"/>' for joint in scalars[:3])
    tendon = f'<tendon><fixed name="t" stiffness="2" damping="0.2" springlength="-0.05 0.05">{wraps}</fixed></tendon>'
    laws = [
        "",
        'biastype="affine" biasprm="0.1 -1 -0.1"',
        'gaintype="affine" gainprm="1 0.2 0.1"',
        'ctrlrange="-0.2 0.2"',
        'forcerange="-0.1 0.3"',
        'dyntype="filterexact" dynprm="0.05"',
        'dyntype="integrator" actrange="-0.01 0.01"',
    ]
    listed = "".join(f"<general {drive} {rng.choice(laws)}/>" for drive in [*drives, 'tendon="t" gear="2"'])
    return xml(trees, step=2e-4, extra=f"{tendon}<actuator>{listed}</actuator>")


def random_state(model, seed):
    rng, data = np.random.default_rng(seed), mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, 0.4 * rng.normal(size=model.nv), 1.0)
    data.qvel, data.ctrl = rng.normal(size=model.nv), rng.uniform(-1, 1, model.nu)
    return data


def assert_same_dynamics(system):
    model, topology, parameters = system.source.model, system.topology, system.parameters
    data = random_state(model, 0)
    data.act = 0.005
    mujoco.mj_forward(model, data)

    @jax.jit
    def ours(q, qd, inputs):
        poses = kinematics.forward(
            topology, kinematics.placements_of(topology, parameters), q, system.init_mocap
        )
        inertias = smooth.inertias(parameters, poses)
        lengths = tendons.measure(topology, poses, actuation.coordinates(topology, q), parameters.geom_size)
        motors, drive = actuation.drive(topology, parameters, poses, q, qd, inputs, lengths)
        force = motors + drive.force.clip(*drive.bounds.T) @ drive.moment
        if parameters.fluid is not None:
            loads = fluid.drag(
                parameters.fluid, parameters, poses, kinematics.twists(topology, poses.axes, qd)
            )[0]
            force += smooth.pushed(topology, parameters, poses, loads[1:])
        mass = dense_lu.of_bodies(topology, poses.axes, inertias.blocks()) + jax.numpy.diag(
            parameters.dof_armature
        )
        return (
            mass,
            force - smooth.bias_forces(topology, parameters, poses, inertias, qd),
            lengths.length,
            lengths.moment @ qd,
        )

    inputs = np.clip(data.ctrl, *np.asarray(parameters.actuator_control_range).T)
    inputs[topology.actuators.filtered] = data.act
    mass, state = np.zeros((model.nv, model.nv)), sim.pipeline.init(system, data.qpos, data.qvel)
    mujoco.mj_fullM(model, data, mass)
    found = [*ours(data.qpos, data.qvel, inputs), state.x.pos, abs((state.x.rot * data.xquat[1:]).sum(1))]
    lift = data.qfrc_gravcomp * (model.jnt_actgravcomp[model.dof_jntid] == 0)
    force = data.qfrc_actuator + data.qfrc_fluid + lift - data.qfrc_bias
    expected = [mass, force, data.ten_length, data.ten_velocity, data.xpos[1:], 1]
    for index in range(1, model.nbody):
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, index, velocity, 0)
        found.append(np.concatenate([np.asarray(x)[index - 1] for x in (state.xd.ang, state.xd.vel)]))
        expected.append(velocity)
    for ours_, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours_, theirs, rtol=1e-9, atol=1e-9)


def assert_same_motion(system, data, steps, within):
    """Against MuJoCo's fourth-order integrator."""
    model = system.source.model
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
    state = sim.pipeline.init(system, data.qpos, data.qvel)
    record = sim.rollout(system, state, np.tile(data.ctrl, (steps, 1)))
    mujoco.mj_step(model, data, steps)
    assert not record.problems()
    np.testing.assert_allclose(record.q[-1], data.qpos, atol=within)
    return record


@pytest.mark.parametrize("seed", range(4))
def test_random_trees(seed):
    system = sim.loads(random_tree(seed))
    assert_same_dynamics(system)
    assert_same_motion(system, random_state(system.source.model, 1), 1000, within=2e-4)


@pytest.mark.parametrize("name", robots.sample())
def test_robots(name):
    assert_same_dynamics(sim.load(robots.path(name)))


STIFF = '<default><equality solref="0.0004 1" solimp="0.9999 0.9999 0.001"/><joint solreflimit="0.0004 4" solimplimit="0.9999 0.9999 0.001" solreffriction="0.0004 1" solimpfriction="0.9999 0.9999 0.001"/><tendon solreflimit="0.0004 4" solimplimit="0.9999 0.9999 0.001" solreffriction="0.0004 1" solimpfriction="0.9999 0.9999 0.001"/><geom contype="0"/></default>'
ARM = """<body name="upper"><joint name="a" axis="0 1 0" {}/><geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0"/>
<body name="lower" pos="0.3 0 0"><joint name="b" axis="0 1 0"/><geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0.1"/>
<site name="tip" pos="0.2 0 0.1" euler="10 20 30"/></body></body>"""
LOAD = '<body name="load" pos="0.5 0 0.1" euler="10 20 30"><freejoint/><geom type="box" size="0.05 0.03 0.02" pos="0.05 0.02 0"/><site name="grip"/></body>'
TENDON = (
    '<tendon><fixed name="t" {}><joint joint="a" coef="1"/><joint joint="b" coef="0.5"/></fixed></tendon>'
)
BALL = '<body><joint type="ball" range="0 30"/><geom size="0.05" pos="0.2 0.1 0"/></body>'
CONSTRAINED = {
    "limit": (ARM.format('range="-10 20" margin="0.05"'), ""),
    "friction": (ARM.format('frictionloss="0.4"'), ""),
    "ball limit": (BALL, ""),
    "tendon limit": (ARM.format(""), TENDON.format('range="-0.2 0.3"')),
    "tendon friction": (ARM.format(""), TENDON.format('frictionloss="0.3"')),
    "joints": (
        ARM.format('ref="10"'),
        '<equality><joint joint1="b" joint2="a" polycoef="0 -0.5 0.4 0.1 0"/></equality>',
    ),
    "tendon": (ARM.format(""), TENDON.format("") + '<equality><tendon tendon1="t"/></equality>'),
    "connect": (
        ARM.format("") + LOAD,
        '<equality><connect body1="load" body2="lower" anchor="0.02 0 0.03"/></equality>',
    ),
    "weld": (
        ARM.format("") + LOAD,
        '<equality><weld body1="load" body2="lower" anchor="0.1 0 0"/></equality>',
    ),
    "weld sites": (ARM.format("") + LOAD, '<equality><weld site1="tip" site2="grip"/></equality>'),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_constraints(name):
    """MuJoCo's constraints are soft, so they are made as stiff as it allows."""
    bodies, extra = CONSTRAINED[name]
    system = sim.loads(xml(bodies, step=1e-4, extra=STIFF + extra))
    record = assert_same_motion(system, mujoco.MjData(system.source.model), 3000, within=5e-3)
    assert abs(record.constraint_forces).max() > 0.01


@pytest.mark.parametrize("seed", range(5))
def test_the_same_pairs_and_friction(seed):
    """Every sphere overlaps every other, so MuJoCo lists all the pairs that it allows."""
    rng = np.random.default_rng(seed)

    def geom(name):
        kinds, affinity, priority = rng.integers(1, 4), rng.integers(4), rng.integers(2)
        return (
            f'<geom name="{name}" size="1" pos="{words(rng.uniform(0, 0.1, 3))}" contype="{kinds}" conaffinity="{affinity}" '
            f'priority="{priority}" condim="{rng.choice([1, 3, 4, 6])}" friction="{words(rng.uniform(0.1, 1, 3))}" margin="{rng.uniform(0, 0.1)}"/>'
        )

    def chain(name, depth):
        joint = "<joint/>" * int(depth == 3 or rng.integers(3) > 0)
        return (
            f'<body name="{name}">{joint}{geom(name)}{chain(name + "x", depth - 1) if depth else ""}</body>'
        )

    listed = '<contact><exclude body1="a" body2="b"/><pair geom1="ax" geom2="a" friction="0.3 0.3 0.1 0.2 0.2" condim="6"/></contact>'
    system = sim.loads(xml(geom("world"), chain("a", 3), chain("b", 3), extra=listed))
    model, pairs = system.source.model, system.topology.pairs
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    theirs = {
        frozenset(c.geom): [
            *(c.friction[[0, 2, 3]] * (c.dim >= np.array([3, 4, 6]))),
            c.dist - c.includemargin,
        ]
        for c in data.contact
    }
    ours = np.column_stack([system.parameters.pair_friction, sim.pipeline.init(system).gap])
    assert set(theirs) == set(map(frozenset, pairs.geoms))
    np.testing.assert_allclose(ours, [theirs[frozenset(pair)] for pair in pairs.geoms], atol=1e-9)


GEM = f'<asset><mesh name="gem" vertex="{words(0.06 * np.random.default_rng(0).normal(size=(25, 3)))}"/></asset>'
SIZES = {
    "sphere": 0.05,
    "capsule": (0.03, 0.08),
    "box": (0.08, 0.05, 0.03),
    "cylinder": (0.06, 0.04),
    "ellipsoid": (0.08, 0.05, 0.03),
    "mesh": 1,
}


@pytest.mark.parametrize(
    ("first", "second"),
    [("plane", shape) for shape in SIZES]
    + [(shape, "sphere") for shape in SIZES]
    + [(shape, "capsule") for shape in ("capsule", "box", "cylinder", "ellipsoid")]
    + [("box", "box")],
)
def test_gaps(first, second):
    def part(name, shape):
        return (
            FLOOR
            if shape == "plane"
            else body(name, shape, SIZES[shape], more='mesh="gem"' * (shape == "mesh"))
        )

    system = sim.loads(xml(part("a", first), part("b", second), extra=GEM))
    model, rng = system.source.model, np.random.default_rng(0)
    model.opt.ccd_tolerance, model.opt.ccd_iterations = 1e-10, 500
    q = rng.normal(size=(300, model.nq // 7, 7)) * np.repeat([0.06, 1], [3, 4])
    states = jax.vmap(lambda q: sim.pipeline.init(system, q))(jnp.asarray(q.reshape(300, -1)))
    data, theirs = mujoco.MjData(model), []
    for pose in np.asarray(states.q):
        data.qpos = pose
        mujoco.mj_kinematics(model, data)
        theirs.append(mujoco.mj_geomDistance(model, data, 0, 1, 1.0, None))
    ours, theirs = np.asarray(states.gap[:, 0]), np.array(theirs)
    shallow = theirs > -0.01
    assert (ours[~shallow] < 0).all()
    if first == second == "box":  # Apart, a separating axis gives a lower bound on the distance.
        assert (ours[theirs > 0] > 0).all()
        shallow &= theirs < 0
    assert shallow.sum() > 10
    np.testing.assert_allclose(ours[shallow], theirs[shallow], atol=3e-5)
