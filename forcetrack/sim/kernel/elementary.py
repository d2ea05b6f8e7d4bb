"""Elementary functions as polynomials, since LLVM would call libm one lane at a time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LOG_TWO = Fraction("0.69314718055994530941723212145817656807550013436026")


def _horner(x: Array, coefficients: Sequence[float]) -> Array:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = coefficient + total * x
    return total


def _terms(x: Array, single: int, double: int) -> range:
    return range(single if x.dtype == jnp.float32 else double)


def _reduce(x: Array, period: Fraction) -> tuple[Array, Array]:
    """Split x into whole periods and a remainder, with the period in parts that multiply exactly."""
    count = lax.round(x * float(1 / period), lax.RoundingMethod.TO_NEAREST_EVEN)
    bits = jnp.finfo(x.dtype).nmant // 2
    for scale in (2**bits, 4**bits, 2**200):
        part = Fraction(round(period * scale), scale)
        x, period = x - count * float(part), period - part
    return count, x


def _sine(x: Array, quarter_turns: int) -> Array:
    count, x = _reduce(x, _HALF_PI)
    sine = x * _horner(-x * x, [1 / math.factorial(2 * k + 1) for k in _terms(x, 5, 9)])
    cosine = _horner(-x * x, [1 / math.factorial(2 * k) for k in _terms(x, 6, 9)])
    quadrant = count.astype(jnp.int32) + quarter_turns
    value = jnp.where(quadrant & 1 == 0, sine, cosine)
    return jnp.where(quadrant & 2 == 0, value, -value)


def _exp(x: Array) -> Array:
    info = jnp.finfo(x.dtype)
    integer = jnp.int32 if x.dtype == jnp.float32 else jnp.int64
    count, rest = _reduce(jnp.clip(x, 1.2 * math.log(info.tiny), 1.2 * math.log(info.max)), _LOG_TWO)
    value = _horner(rest, [1 / math.factorial(k) for k in _terms(x, 8, 14)])
    half = jnp.floor(count * 0.5)
    for power in (half, count - half):  # Two factors, so that neither overflows by itself.
        bits = (power.astype(integer) + info.maxexp - 1) * 2**info.nmant
        value = value * lax.bitcast_convert_type(bits, x.dtype)
    return value


def _atan2(y: Array, x: Array) -> Array:
    small, large = jnp.minimum(abs(y), abs(x)), jnp.maximum(abs(y), abs(x))
    tangent = small / jnp.where(large == 0, 1, large)
    for _ in range(2):  # Halving the angle twice shortens the series.
        tangent = tangent / (1 + jnp.sqrt(1 + tangent * tangent))
    angle = tangent * _horner(-tangent * tangent, [4 / (2 * k + 1) for k in _terms(x, 5, 12)])
    angle = jnp.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = jnp.where(x < 0, math.pi - angle, angle)
    return jnp.where(y < 0, -angle, angle)


def _integer_pow(x: Array, y: int) -> Array:
    power = math.prod([x] * abs(y), start=jnp.ones_like(x))
    return power if y >= 0 else 1 / power


# Primitives that the kernel lowers by tracing a definition in simpler ones.
DEFINITIONS: dict[str, Callable[..., Array]] = {
    "atan2": _atan2,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cos": lambda x, **_: _sine(x, 1),
    "exp": lambda x, **_: _exp(x),
    "integer_pow": _integer_pow,
    "is_finite": lambda x: abs(x) < jnp.inf,
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "sin": lambda x, **_: _sine(x, 0),
    "square": lambda x: x * x,
}
