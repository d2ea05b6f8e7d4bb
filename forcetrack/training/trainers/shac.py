"""Short-horizon actor-critic (Xu et al. 2022): gradients cross one window, and a learned value stands for the rest.

Each world goes on from where its last window ended. Values are scaled to the cost of one row.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from forcetrack import controllers, sim
from forcetrack.training.tasks.task import Memory, Task
from forcetrack.training.trainers import shared
from forcetrack.training.trainers.shared import Attempt, Learner, Numbers, Plan

_TRACE = 0.95  # The lambda of the value's targets; less leans more on the critic itself.
_FITS = 16  # Steps of the critic's optimiser in each update.
_FOLLOW = 0.2  # How far the critic that the actor uses moves toward the fitted one in each update.
_fitter = optax.adam(2e-3)


class Place(NamedTuple):
    """Where one world is."""

    state: sim.State
    memory: Memory
    born: Array  # the update that began its episode
    end: Array  # [control steps]


class Own(NamedTuple):
    places: Place
    critic: eqx.nn.MLP
    steady: eqx.nn.MLP
    optimiser: Any


def _fresh(task: Task, controller: controllers.Scaled, seed: Array, born: Array, index: Array) -> Place:
    world = task.world(shared.stream(seed, shared.TRAINING, born, index))
    state = task.start(world)
    return Place(state, task.first_memory(world, state, controller), born, jnp.array(task.steps, born.dtype))


def _features(task: Task, record: sim.Record) -> Array:
    """The critic sees what the controller saw, and the true state and the time besides."""
    gaps = record.read_gaps(task.gauges) / task.gap_scale[None]
    seen = task.scales.normalise(record.observations)  # ty: ignore
    true = [record.q - task.system.init_q[None], record.velocities / task.speed_scale[None], gaps]
    return jnp.arcsinh(
        jnp.concatenate([seen, *true, 2 * record.time[:, None] / (task.steps * task.period)], 1)
    )


def begin(task: Task, controller: controllers.Scaled, plan: Plan, numbers: Numbers) -> Own:
    """The first episodes end early by turns, which spreads the worlds over time for good."""
    index = jnp.arange(plan.worlds)
    places = jax.vmap(lambda i: _fresh(task, controller, numbers.seed, numbers.update, i))(index)
    inputs = len(task.observed) + task.system.nq + task.system.nv + len(task.gauges) + 1
    critic = eqx.nn.MLP(inputs, "scalar", 64, 2, jax.nn.elu, key=shared.stream(numbers.seed, shared.TRIALS))
    places = places._replace(end=((index + 1) / plan.worlds * task.steps).astype(places.end.dtype))
    return Own(places, critic, critic, _fitter.init(eqx.filter(critic, eqx.is_array)))


def attempt(task: Task, learner: Learner, plan: Plan, numbers: Numbers, index: Array) -> Attempt:
    place, discount = jax.tree.map(lambda x: x[index], learner.method.places), numbers.discount
    world = task.world(shared.stream(numbers.seed, shared.TRAINING, place.born, index))
    window = min(plan.window, task.steps)

    def loss(controller: Any) -> tuple[Array, Any]:
        record, costs = task.advance(world, controller, place.state, place.memory, window)
        features, gains = _features(task, record), (1 - discount) * shared.total(costs)
        later = discount**window * learner.method.steady(features[-1])
        return (gains @ discount ** jnp.arange(window) + later) / (1 - discount**window), (
            record,
            costs,
            features,
            gains,
        )

    gradient, (record, costs, features, gains) = shared.differentiate(loss, learner.controller)
    values = jax.vmap(learner.method.steady)(features)

    def earlier(target: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        target = row[0] + discount * (_TRACE * target + (1 - _TRACE) * row[1])
        return target, target

    targets = lax.scan(earlier, values[-1], (gains[1:], values[1:]), reverse=True)[1]
    return Attempt(
        gradient,
        record,
        costs,
        (place._replace(state=record.state, memory=record.memory), features[:-1], targets),
    )


def finish(task: Task, learner: Learner, numbers: Numbers, kept: Any, dropped: Array) -> Own:
    own, (places, *samples) = learner.method, kept
    features, targets = (jnp.nan_to_num(x, posinf=0, neginf=0) for x in samples)
    weights, rest = eqx.partition(own.critic, eqx.is_array)

    def misfit(weights: Any) -> Array:
        values = jax.vmap(jax.vmap(eqx.combine(weights, rest)))(features)
        return jnp.mean(optax.huber_loss(values, targets) * ~dropped[:, None])

    def fit(_: Array, loop: Any) -> Any:
        steps, optimiser = _fitter.update(jax.grad(misfit)(loop[0]), loop[1])
        return eqx.apply_updates(loop[0], steps), optimiser

    weights, optimiser = lax.fori_loop(0, _FITS, fit, (weights, own.optimiser))
    steady: Any = optax.incremental_update(weights, eqx.filter(own.steady, eqx.is_array), _FOLLOW)

    def renew(place: Place, lost: Array, index: Array) -> Place:
        over = lost | (place.state.steps >= place.end * task.substeps)
        fresh = _fresh(task, learner.controller, numbers.seed, numbers.update + 1, index)
        return jax.tree.map(lambda new, old: jnp.where(over, new, old), fresh, place)

    places = jax.vmap(renew)(places, dropped, jnp.arange(len(dropped)))
    return Own(places, eqx.combine(weights, rest), eqx.combine(steady, rest), optimiser)
