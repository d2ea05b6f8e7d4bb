"""Errors that a user can fix, and the checks that raise them."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.errors import UserError


class SceneError(UserError):
    """The model cannot be simulated, or does not have what was asked of it."""


class InputError(UserError):
    """A state, action or parameter has the wrong shape or value."""


def as_array(name: str, value: Any, shape: tuple[int, ...] | None = None, dtype: Any = float) -> Array:
    """A float array from anything array-like, which must be finite unless it is a tracer."""
    return jnp.asarray(as_argument(name, value, shape, dtype))


def as_argument(name: str, value: Any, shape: tuple[int, ...] | None = None, dtype: Any = float) -> Any:
    """As `as_array`, but host numbers stay in NumPy, which a jitted function takes in faster."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    if not traced and not isinstance(value, jax.Array):
        try:
            value = np.array(np.asarray(value), np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
        if not np.isfinite(value).all():
            raise InputError(f"{name} must be finite, but holds {value[~np.isfinite(value)][0]}")
    array = value.astype(dtype) if isinstance(value, np.ndarray) else jnp.asarray(value, dtype)
    if shape is None or array.shape == shape:
        return array
    if array.shape == () and shape == (1,):
        return array[None]
    raise InputError(f"{name} has shape {array.shape}, but this scene needs {shape}")


def bounded(
    name: str, value: Any, shape: tuple[int, ...] = (), *, positive: bool = False, most: float = np.inf
) -> Array:
    """A parameter that may not be negative. A tracer's value cannot be checked."""
    array = as_array(name, value, shape)
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        known = np.asarray(value)
        if not (np.isfinite(known) & (known > 0 if positive else known >= 0) & (known <= most)).all():
            wanted = "positive" if positive else "zero or more" if most == np.inf else f"from 0 to {most}"
            raise InputError(f"{name} must be {wanted}, not {known}")
    return array


def unit_quaternion(name: str, value: Any) -> Array:
    array = as_array(name, value, (4,))
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)) and not np.any(value):
        raise InputError(f"{name} is zero; no rotation is (1, 0, 0, 0)")
    return array / jnp.linalg.norm(array)
