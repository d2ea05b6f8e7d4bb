"""Small scenes for the tests, and ways to run them."""

import jax
import jax.numpy as jnp
import numpy as np

from forcetrack import sim

G = 9.81
FLOOR = '<geom name="floor" type="plane" size="5 5 0.1"/>'


def words(values):
    return " ".join(map(str, np.ravel(values)))


def xml(*parts, step=0.001, gravity=(0, 0, -G), extra=""):
    return (
        f'<mujoco><option timestep="{step}" gravity="{words(gravity)}"/>'
        f"<worldbody>{''.join(parts)}</worldbody>{extra}</mujoco>"
    )


def scene(*parts, **options):
    return sim.loads(xml(*parts, **options))


def weightless(*parts, **options):
    return scene(*parts, gravity=(0, 0, 0), **options)


def fixed(name, shape, size, pos=(0, 0, 0), more=""):
    return f'<geom name="{name}" type="{shape}" size="{words(size)}" pos="{words(pos)}" {more}/>'


def body(name, shape, size, pos=(0, 0, 0), mass=1.0, euler=(0, 0, 0), joint=None, more=""):
    """A body with one geom of the same name, free unless a joint is given."""
    joint = joint or f'<freejoint name="{name}"/>'
    geom = fixed(name, shape, size, more=f'mass="{mass}" {more}')
    return f'<body name="{name}" pos="{words(pos)}" euler="{words(euler)}">{joint}{geom}</body>'


def motors(*drives):
    """Actuators from (joint, gear) pairs."""
    listed = "".join(f'<motor joint="{joint}" gear="{words(gear)}"/>' for joint, gear in drives)
    return f"<actuator>{listed}</actuator>"


def run(system, steps, q=None, qd=None, act=None, substeps=1):
    """A rollout from the start pose, with {index: value} changes to q and qd, and a steady act."""
    position, velocity = jnp.asarray(system.init_q, float), jnp.zeros(system.nv)
    for index, value in (q or {}).items():
        position = position.at[index].set(value)
    for index, value in (qd or {}).items():
        velocity = velocity.at[index].set(value)
    actions = None if act is None else jnp.broadcast_to(jnp.asarray(act), (steps, system.nu))
    state = sim.pipeline.init(system, position, velocity)
    return sim.rollout(system, state, actions, steps, substeps)


def phases(travel):
    """Twenty start offsets, spread over the travel of one step."""
    return np.arange(20) / 20 * travel


def with_gradient(function, *arguments):
    """The values and gradients of a scalar function, over arguments that broadcast to a batch."""
    batch = [jnp.asarray(x, float) for x in np.broadcast_arrays(*map(np.atleast_1d, arguments))]
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda x: function(*x))))(batch)
    return np.asarray(values), np.stack(gradients, -1)


def assert_value(found, expected, within=0.005):
    np.testing.assert_allclose(found, np.broadcast_to(expected, np.shape(found)), rtol=within)


def assert_gradient(found, expected, within=0.01):
    """Within a share of the largest entry."""
    expected = np.broadcast_to(expected, np.shape(found))
    np.testing.assert_allclose(found, expected, rtol=0, atol=within * abs(expected).max())
