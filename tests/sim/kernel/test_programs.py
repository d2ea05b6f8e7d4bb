"""The kernel against XLA, on the same functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from jax import lax

from forcetrack.sim import kernel
from forcetrack.sim.kernel.codegen import schedule

MASK = np.tril(np.ones((4, 4), np.float32))
ORDER = np.array([2, 0, 0, 3], np.int32)


def swept(a, b):
    def item(active, row, scale):
        value = jnp.where(active, jnp.sin(row) * scale, 0.0)
        return value, value.sum()

    bins = kernel.Bins.of(ORDER, 4)
    binned, sums = kernel.sweep(item, a[:, 0] > 0.8, a, b[0], [bins, None])
    return binned + sums[:, None]


def swept_twice(a, b):
    """Many items, a few never active, whose results go on to a sweep in which others are active."""
    index = np.random.default_rng(0).integers(0, 4, (48, 2))
    scores = jnp.concatenate([a, b, a * b]).ravel()
    active, bins = (scores > 1.5) & (np.arange(48) % 7 > 0), kernel.Bins.of(index[:, 0], 5, sparse=True)
    rows, binned = kernel.sweep(
        lambda _, x, __: [x[0] * x[1], x[0]], active, kernel.pick(a, index), (), [None, bins]
    )
    items = rows - b[index[:, 1]], kernel.pick(binned, index[:, 1])
    (total,) = kernel.sweep(lambda _, x, y: [x[0] * y + x[1]], abs(scores) > 1, items, b[1], [bins])
    return total[:4] / 9


def scattered(a, b):
    """The rows of large first entries move to the front, as far as there is room."""
    rows = lax.stop_gradient(jnp.concatenate([a, b, a * b, a - b, a + b]))
    places = jnp.where(
        rows[:, 0] > 0.5, lax.associative_scan(jnp.add, (rows[:, 0] > 0.5).astype(int)) - 1, -1
    )
    return a * lax.stop_gradient(b).at[places].set(rows, mode="drop", wrap_negative_indices=False)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 2 * b,
    lambda a, b: -a * b,
    lambda a, b: a / (1.5 + b**2),
    lambda a, b: a @ b.T / 4,
    lambda a, b: MASK @ a - b @ MASK.T * 0.25,
    lambda a, b: jnp.sin(3 * a) + jnp.cos(b),
    lambda a, b: jnp.exp(-abs(a)) * jnp.sign(b),
    lambda a, b: jnp.arctan2(a, b + 0.1),
    lambda a, b: jnp.sqrt(1 + a * a) - lax.rsqrt(1 + b * b),
    lambda a, b: jnp.where(a > b + 0.01, a, 0.5 * b),
    lambda a, b: jnp.clip(a, -0.5, 0.7) + jnp.maximum(a, b - 0.3),
    lambda a, b: a[ORDER] + b[::-1, ::-1],
    lambda a, b: a.at[ORDER].add(b).at[1, 1:3].set(b[0, :2]),
    lambda a, b: a - a.mean(0, keepdims=True) + b.max(1, keepdims=True),
    lambda a, b: jnp.concatenate([a[:1], jnp.pad(b[:2, ::2], ((0, 1), (1, 1)))]),
    lambda a, b: jnp.stack([jnp.cross(a[0, :3], b[1, :3])] * 4) @ b[:3],
    lambda a, b: lax.linalg.triangular_solve(0.1 * jnp.sin(a) + jnp.eye(4), b, left_side=True),
    lambda a, b: lax.cond(a[0, 0] > 0.2, lambda: a * b, lambda: a + 1),
    lambda a, b: lax.scan(lambda c, row: (0.5 * c + row, c * row), a[0], b)[1],
    lambda a, b: lax.fori_loop(0, 3, lambda i, x: x.at[i].add(x[i + 1] * b[i]), a),
    swept,
    swept_twice,
    scattered,
]
PROGRAMS = st.lists(
    st.tuples(st.integers(0, len(STEPS) - 1), st.integers(0, 99), st.integers(0, 99)), min_size=3, max_size=7
)


def build(recipe):
    def function(a, b):
        values = [a, b]
        for step, first, second in recipe:
            new = STEPS[step](values[-1 - first % 2], values[second % len(values)])
            values.append(new / (1 + 0.25 * abs(new)))  # Bounded values keep rounding errors small.
        return values[-1] + values[-2]

    return function


def draw(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape))


def assert_same(function, worlds):
    """Values, tangents and cotangents, with one operand for each world and one shared."""

    def everything(function, a, b):
        mapped = jax.vmap(function, (0, None))
        value, pull = jax.vjp(mapped, a, b)
        return value, jax.jvp(mapped, (a, b), (jnp.cos(a), b))[1], pull(jnp.sin(a))

    a, b = draw(worlds, 4, 4), draw(4, 4, seed=1)
    run = jax.jit(everything, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        results = [jax.tree.leaves(run(f, a, b)) for f in (kernel.compiled(function), function)]
    for ours, theirs in zip(*results, strict=True):
        tolerance = 300 * np.finfo(a.dtype).eps * max(1, abs(theirs).max())
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@settings(
    max_examples=8,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(recipe=PROGRAMS, worlds=st.integers(1, 40))
def test_random_programs(precision, recipe, worlds):
    assert_same(build(recipe), worlds)


@pytest.mark.parametrize("variant", ["plain", "avx2", "rolled"])
def test_every_step(precision, variant, monkeypatch):
    if variant == "avx2":
        if "+avx2" not in host_features():
            pytest.skip("needs an x86 processor")
        monkeypatch.setenv("FORCETRACK_CPU", "avx2")
    if variant == "rolled":
        monkeypatch.setattr(schedule, "ALWAYS_ROLL", 4)
        monkeypatch.setattr(schedule, "PIECE", 7)
    assert_same(lambda a, b: sum(step(a, b) for step in STEPS), 19)


def host_features():
    from forcetrack.sim.kernel.runtime.jit import host

    return host().features


def collatz(x):
    def body(loop):
        x, _, count = loop
        odd = x - 2 * jnp.floor(x / 2) > 0
        return lax.cond(odd, lambda: 3 * x + 1, lambda: x / 2), x, count + 1

    return lax.while_loop(lambda loop: loop[0] > 1, body, (x, x, jnp.int32(0)))


@pytest.mark.parametrize("worlds", [1, 2, 15, 17, 100])
def test_each_lane_leaves_a_loop_at_its_own_time(worlds):
    starts = jnp.arange(3.0, 3 + worlds)
    np.testing.assert_array_equal(jax.vmap(kernel.compiled(collatz))(starts), jax.vmap(collatz)(starts))


def test_a_loop_updates_only_the_active_rows_of_a_large_carry():
    def function(rows):
        active = rows[:, 0] > 1

        def body(loop):
            (rows,) = kernel.sweep(
                lambda _, x, top: [x[::-1] / 2 + top / 9], active, loop[0], loop[1], [None]
            )
            return rows, loop[0].max()

        return lax.while_loop(
            lambda loop: loop[1] > 0.3, body, (jnp.where(active[:, None], rows, 0), rows.max())
        )

    rows = draw(19, 40, 2)
    for ours, theirs in zip(jax.vmap(kernel.compiled(function))(rows), jax.vmap(function)(rows), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_nan_stays_in_its_world(precision):
    def function(a, b):
        return sum(step(a, b) for step in STEPS).sum() + collatz(jnp.round(9 * abs(a[0, 0])))[1]

    def smooth(a, b):
        return sum(step(a, b) for step in STEPS).sum()

    a, b = draw(21, 4, 4), draw(4, 4, seed=1)
    for run in (kernel.compiled(function), jax.grad(kernel.compiled(smooth))):
        run = jax.jit(jax.vmap(run, (0, None)))
        clean, spoiled = run(a, b), run(a.at[5].set(jnp.nan), b)
        assert np.isnan(spoiled[5]).any()
        np.testing.assert_array_equal(np.delete(spoiled, 5, 0), np.delete(clean, 5, 0))


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "arctan2"])
def test_elementary_functions_are_exact_to_rounding(precision, name):
    x = jnp.concatenate([draw(500), 25 * draw(500, seed=1).clip(-3, 3)])
    x = x if name == "exp" else jnp.concatenate([x, 40 * x])
    operands = (x, x[::-1]) if name == "arctan2" else (x,)
    exact = getattr(np, name)(*(np.asarray(operand, np.float64) for operand in operands))
    ours, eps = jax.vmap(kernel.compiled(getattr(jnp, name)))(*operands), np.finfo(x.dtype).eps
    np.testing.assert_allclose(ours, exact, rtol=4 * eps, atol=0 if name == "exp" else 2 * eps)


@pytest.mark.parametrize("name", ["tanh", "expm1", "log", "log1p", "arcsinh"])
def test_functions_of_controllers_are_exact_over_their_whole_range(precision, name):
    sizes = np.r_[np.geomspace(1e-30, 1e30, 1500), np.linspace(0.01, 30, 1500), 1 - np.geomspace(1e-6, 1, 99)]
    x = jnp.asarray(np.r_[sizes, -sizes, 1, -1, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(np.asarray(x, np.float64)).astype(x.dtype)
    ours = jax.vmap(kernel.compiled(getattr(jnp, name)))(x)
    np.testing.assert_allclose(ours, exact, rtol=4 * np.finfo(x.dtype).eps)


def test_nested_batches_and_second_derivatives():
    def function(a, b):
        return jnp.sin(a * b).sum()

    a, b = draw(3, 5), draw(7, 5, seed=1)
    results = [
        jax.vmap(jax.vmap(jax.hessian(f), (0, None)), (None, 0))(a, b)
        for f in (kernel.compiled(function), function)
    ]
    np.testing.assert_allclose(*results, atol=1e-5)


def test_many_worlds_on_threads():
    def function(a):
        return lax.fori_loop(0, 30, lambda _, x: jnp.sin(x @ a), a)

    a = 0.3 * draw(5003, 4, 4)
    ours = jax.vmap(kernel.compiled(function))(a)
    np.testing.assert_array_equal(ours[-16:], jax.vmap(kernel.compiled(function))(a[-16:]))
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(ours, jax.vmap(function)(a), atol=1e-4)


def test_reverse_mode_crosses_a_loop_of_any_length():
    def advance(arguments, carry, index, found):
        carry = carry * arguments["rate"]
        return kernel.Pass(carry, carry > 1, jnp.zeros(()), carry**2)

    def plain(arguments):
        carry, final, total, running = arguments["start"], 0.0, 0.0, True
        for _ in range(12):
            carry = carry * arguments["rate"]
            final = jnp.where(running, carry, final)
            total, running = total + jnp.where(running, carry**2, 0), running & (carry > 1)
        return final, total

    scalar = jnp.zeros(())
    shapes = {"start": scalar, "rate": scalar}, scalar, scalar
    loop = kernel.Loop(lambda arguments: arguments["start"], advance, shapes)
    arguments = {"start": jnp.linspace(0.5, 30, 21), "rate": jnp.linspace(0.3, 0.6, 21)}
    for mode in (jax.jacrev, jax.jacfwd, jax.hessian):
        ours, theirs = (jax.tree.leaves(jax.vmap(mode(f))(arguments)) for f in (loop, plain))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "cannot lower the operation 'sort'"),
        (lambda x: x[x[0].astype(int)], "index that is computed at run time"),
        (lambda x: x.astype(jnp.float16), "no float16 type"),
    ],
)
def test_what_cannot_be_lowered_is_named(function, message):
    with pytest.raises(kernel.KernelError, match=message):
        kernel.compiled(function)(draw(4))
