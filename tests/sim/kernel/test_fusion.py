"""A loop that runs as machine code, against the same loop under XLA."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from forcetrack.sim import kernel

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="loops are fused only on the CPU")

STEPS = 37  # two blocks of rows, and part of a third


def plant(x, push):
    return 0.7 * x + 0.2 * jnp.sin(jnp.roll(x, 1)) + push


KERNEL = kernel.compiled(plant)


def draw(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape))


def unfused(function):
    return function()


def loop(step, control, steps=STEPS):
    """The carry has two arrays that swap places, a Boolean, and a counter that does not start at zero."""

    fuse = kernel.fuse if step is KERNEL else unfused

    def run(gains, start, table):
        def body(index, carry):
            x, one, other, flag, clock, rows = carry
            push = control(gains, x) + table[index] + jnp.where(flag, 0.1 * table[clock - 2], one)
            x = fuse(lambda x=x: lax.fori_loop(0, 2, lambda _, x: step(x, 0.2 * push), x))
            return x, other, one, x[0] > 0, clock + 1, kernel.put_row(rows, x[np.array([2, 0])], index)

        carry = start, start / 2, gains[0], start[0] > 0, jnp.int32(3), jnp.zeros((steps, 2))
        x, one, *_, rows = fuse(lambda: lax.fori_loop(0, steps, body, kernel.vary_alike(carry)))
        return jnp.concatenate([x, one, rows.ravel()])

    return run


def linear(gains, x):
    return jnp.tanh(0.3 * gains @ x)


def loops_left_to_xla(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("stablehlo.while")


def assert_same(transform, control, *arguments, steps=STEPS):
    ours, theirs = (jax.jit(transform(loop(step, control, steps)))(*arguments) for step in (KERNEL, plant))
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        tolerance = 500 * np.finfo(expected.dtype).eps * max(1, abs(expected).max())
        np.testing.assert_allclose(found, expected, atol=tolerance)


def total(function):
    return lambda *arguments: jnp.sum(jnp.cos(function(*arguments)))


def batch(function):
    return jax.vmap(function, (None, 0, None))


def first(function):
    return lambda gains, starts, table: function(gains, starts[0], table)


EVERYTHING = (0, 1, 2)
TRANSFORMS = {
    "one world": lambda f: first(jax.value_and_grad(total(f), EVERYTHING)),
    "grad of vmap": lambda f: jax.value_and_grad(total(batch(f)), EVERYTHING),
    "vmap of grad": lambda f: batch(jax.grad(total(f), EVERYTHING)),
    "jacfwd": lambda f: first(jax.jacfwd(f, 1)),
    "jacrev of vmap": lambda f: jax.jacrev(lambda *x: batch(f)(*x)[:, -3:]),
    "hessian": lambda f: first(jax.hessian(total(f), 1)),
    "checkpoint": lambda f: jax.grad(total(batch(jax.checkpoint(f)))),
    "nested vmap": lambda f: (
        lambda gains, *rest: jax.vmap(lambda g: batch(f)(g, *rest))(jnp.stack([gains, -gains]))
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transformation_stays_fused_and_agrees(name):
    arguments = draw(3, 3), draw(19, 3, seed=1), draw(STEPS + 1, 3, seed=2)
    assert loops_left_to_xla(TRANSFORMS[name](loop(KERNEL, linear)), *arguments) == 0
    assert_same(TRANSFORMS[name], linear, *arguments)


@pytest.mark.parametrize(("worlds", "steps"), [(1, 16), (2, 1), (700, 300)])
def test_any_number_of_worlds_and_steps(precision, worlds, steps):
    arguments = draw(3, 3), draw(worlds, 3, seed=1), draw(steps + 1, 3, seed=2)
    assert_same(TRANSFORMS["vmap of grad"], linear, *arguments, steps=steps)


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, seed: (jnp.clip(seed, -0.1, 0.1),))

CONTROLS = {
    "activations": lambda g, x: (
        sum(
            f(g @ x)
            for f in (jax.nn.relu, jax.nn.gelu, jax.nn.softplus, jax.nn.elu, jax.nn.silu, jax.nn.softmax)
        )
        / 20
    ),
    "branches": lambda g, x: lax.switch(
        (x[0] > 0) + 1 * (x[1] > 0), [jnp.sin, jnp.arcsinh, jnp.zeros_like], g @ x
    ),
    "index out of range": lambda g, x: 0.1 * x[np.array([7, -1, 0])] * g[0],
    "checkpoint": lambda g, x: jax.checkpoint(linear)(g, x),
    "custom_vjp": lambda g, x: linear(g, clipped(x)),
    "sort": lambda g, x: jnp.sort(linear(g, x)),
    "index from the state": lambda g, x: 0.1 * g[jnp.argmax(x)],
    "ordered Booleans": lambda g, x: 0.1 * g[0] * ((x > 0) < (x > -1)),
    "random": lambda g, x: linear(g, x) * jax.random.uniform(jax.random.key(0), (3,)),
    "bfloat16": lambda g, x: linear(g, x) * jnp.asarray(0.5, jnp.bfloat16),
    "large": lambda g, x: jnp.tanh(jnp.tile(g, (3000, 1)) * x[None] + draw(9000, 3)).mean(0),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_any_controller_agrees_whether_or_not_it_can_be_fused(name):
    assert_same(
        TRANSFORMS["grad of vmap"], CONTROLS[name], draw(3, 3), draw(5, 3, seed=1), draw(9, 3), steps=8
    )


def test_a_carry_is_updated_in_place_only_where_nothing_still_needs_it():
    def run(step, fuse, x):
        def body(_, carry):
            x, summed, rolled, read = carry
            x = step(x, 0.1 * read)
            return (
                x,
                summed - x * x,
                jnp.roll(rolled, 1) + x,
                lax.cond(x[0] > 0, jnp.sin, jnp.cos, read) + summed / 99,
            )

        return jnp.stack(fuse(lambda: lax.fori_loop(0, 9, body, (x, 2 * x, 3 * x, 4 * x))))

    ours, theirs = (
        jax.vmap(lambda x, f=f: run(*f, x))(draw(19, 3)) for f in ((KERNEL, kernel.fuse), (plant, unfused))
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_the_log_says_why_a_loop_is_not_fused_and_effects_still_happen(caplog):
    seen, arguments = [], (draw(3, 3), draw(3), draw(STEPS + 1, 3))

    def watched(gains, x):
        jax.debug.callback(seen.append, x)
        return linear(gains, x)

    jax.block_until_ready(loop(KERNEL, watched)(*arguments))
    jax.effects_barrier()
    assert len(seen) == STEPS
    with caplog.at_level(logging.INFO, "forcetrack.kernel"):
        assert loops_left_to_xla(loop(KERNEL, CONTROLS["sort"]), *arguments) == 1
    assert "cannot lower the operation 'sort'" in caplog.text


def test_inside_a_shard_map():
    def sharded(function):
        def own(gains, starts, table):
            return jax.vmap(lambda x: jax.grad(total(function))(*kernel.vary_alike((gains, x, table))))(
                starts
            )

        mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("worlds",)), jax.P("worlds")
        return jax.shard_map(own, mesh=mesh, in_specs=(jax.P(), split, jax.P()), out_specs=split)

    arguments = draw(3, 3), draw(19, 3, seed=1), draw(STEPS + 1, 3, seed=2)
    assert loops_left_to_xla(sharded(loop(KERNEL, linear)), *arguments) == 0
    assert_same(sharded, linear, *arguments)


def test_new_weights_or_a_new_length_compile_no_body(caplog):
    def run(seed, steps):
        gains = np.asarray(draw(3, 3, seed=seed))
        return loop(KERNEL, lambda _, x: linear(gains, x), steps)(draw(3, 3), draw(3), draw(9, 3))

    before = run(5, 8)
    with caplog.at_level(logging.INFO, "forcetrack.kernel"):
        assert not np.allclose(run(6, 7)[6:8], before[6:8])
    assert not caplog.records
