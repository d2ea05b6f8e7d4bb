"""MuJoCo's bindings, which ship no types, and its option flags."""

import importlib
from typing import Any

import numpy as np

mujoco: Any = importlib.import_module("mujoco")


def switched_on(model: Any, *flags: str) -> bool:
    """Whether none of these features is disabled in <option><flag>."""
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")) for flag in flags)
    return not any(model.opt.disableflags & bit for bit in bits)


def rotation(quat: Any) -> np.ndarray:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, np.array(quat, float))
    return matrix.reshape(3, 3)


def ranges(limited: Any, limits: Any) -> np.ndarray:
    """Limits, or infinities where there are none."""
    return np.where(np.asarray(limited, bool)[:, None], limits, [-np.inf, np.inf])


def tidy(array: Any) -> np.ndarray:
    """Without the dust that rounding leaves in place of zeros and ones, which would not fold."""
    array = np.array(array, float)
    return np.where(abs(array - array.round()) < 1e-15, array.round() + 0.0, array)
