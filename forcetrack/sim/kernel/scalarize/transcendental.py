"""Elementary functions as polynomials, since LLVM would call libm one lane at a time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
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
    x = jnp.clip(x, -1, 1)  # For an angle so large that rounding has lost its phase.
    sine = x * _horner(-x * x, [1 / math.factorial(2 * k + 1) for k in _terms(x, 5, 9)])
    cosine = _horner(-x * x, [1 / math.factorial(2 * k) for k in _terms(x, 6, 9)])
    quadrant = count.astype(jnp.int32) + quarter_turns
    value = jnp.where(quadrant & 1 == 0, sine, cosine)
    return jnp.where(quadrant & 2 == 0, value, -value)


def _integer(x: Array) -> Any:
    return np.int32 if x.dtype == jnp.float32 else np.int64


def _power_of_two(power: Array) -> Array:
    info = jnp.finfo(power.dtype)
    bits = (power.astype(_integer(power)) + (info.maxexp - 1)) * 2**info.nmant
    return lax.bitcast_convert_type(bits, power.dtype)


def _exp(x: Array) -> Array:
    info = jnp.finfo(x.dtype)
    count, rest = _reduce(jnp.clip(x, 1.2 * math.log(info.tiny), 1.2 * math.log(info.max)), _LOG_TWO)
    value = _horner(rest, [1 / math.factorial(k) for k in _terms(x, 8, 14)])
    half = jnp.floor(count * 0.5)
    return value * _power_of_two(half) * _power_of_two(count - half)  # Neither overflows by itself.


def _decay(x: Array) -> Array:
    """exp(-|x|) - 1"""
    info = jnp.finfo(x.dtype)
    count, rest = _reduce(jnp.maximum(-abs(x), 2 * math.log(info.eps)), _LOG_TWO)
    scale, terms = _power_of_two(count), [1 / math.factorial(k + 1) for k in _terms(x, 7, 13)]
    return (scale - 1) + scale * rest * _horner(rest, terms)


def _expm1(x: Array) -> Array:
    return jnp.where(x > 0, -_decay(x) * _exp(x), _decay(x))


def _tanh(x: Array) -> Array:
    decay = _decay(2 * x)
    value = decay / (2 + decay)
    return jnp.where(x < 0, value, -value)


def _log(x: Array) -> Array:
    """From the exponent, and a series in what is left between the roots of a half and of two."""
    info, integer = jnp.finfo(x.dtype), _integer(x)
    bits = lax.bitcast_convert_type(x, integer)
    exponent = (bits - np.array(0.5**0.5, x.dtype).view(integer)) & -(2**info.nmant)
    rest = lax.bitcast_convert_type(bits - exponent, x.dtype)
    ratio = (rest - 1) / (rest + 1)
    series = ratio * _horner(ratio * ratio, [2 / (2 * k + 1) for k in _terms(x, 5, 11)])
    value = series + exponent.astype(x.dtype) * float(_LOG_TWO / 2**info.nmant)
    value = jnp.where(x < info.tiny, jnp.where(x < 0, jnp.nan, -jnp.inf), value)
    return jnp.where(x < jnp.inf, value, x)


def _log1p(x: Array) -> Array:
    """The second term restores what adding one has rounded off."""
    whole = 1 + x
    return _log(whole) + jnp.where(abs(x) < 0.9, (x - (whole - 1)) / whole, 0)


def _asinh(x: Array) -> Array:
    size = abs(x)
    huge = size > 1 / jnp.finfo(x.dtype).eps
    value = _log1p(size + jnp.where(huge, 0, x * x / (1 + jnp.sqrt(1 + x * x))))
    value += jnp.where(huge, float(_LOG_TWO), 0)
    return jnp.where(x < 0, -value, value)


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
    "asinh": _asinh,
    "atan2": _atan2,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cos": lambda x, **_: _sine(x, 1),
    "exp": lambda x, **_: _exp(x),
    "expm1": lambda x, **_: _expm1(x),
    "integer_pow": _integer_pow,
    "is_finite": lambda x: abs(x) < jnp.inf,
    "log": lambda x, **_: _log(x),
    "log1p": lambda x, **_: _log1p(x),
    "logistic": lambda x, **_: 1 / (1 + _exp(-x)),
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
    "sin": lambda x, **_: _sine(x, 0),
    "square": lambda x: x * x,
    "tanh": lambda x, **_: _tanh(x),
}
