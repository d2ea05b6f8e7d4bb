"""The units that recordings come in."""

import math

_FORCE = {
    "N": 1,
    "newton": 1,
    "newtons": 1,
    "kN": 1e3,
    "daN": 10,
    "mN": 1e-3,
    "kgf": 9.80665,
    "gf": 9.80665e-3,
}
UNITS = {  # by SI unit
    "N": {**_FORCE, "lbf": 4.4482216152605, "lb": 4.4482216152605, "lbs": 4.4482216152605},
    "N s": {"N s": 1},
    "N m": {"N m": 1, "N mm": 1e-3, "kN m": 1e3},
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "um": 1e-6, "in": 0.0254},
    "rad": {"rad": 1, "deg": math.pi / 180, "°": math.pi / 180},
    "m/s": {"m/s": 1, "cm/s": 1e-2, "mm/s": 1e-3},
    "rad/s": {"rad/s": 1, "deg/s": math.pi / 180, "°/s": math.pi / 180, "rpm": math.pi / 30},
    "s": {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "µs": 1e-6, "us": 1e-6, "ns": 1e-9, "min": 60},
    "1": {"1": 1, "-": 1, "ctrl": 1},
}


def _plain(unit: str) -> str:
    return "".join(letter for letter in unit.casefold() if letter not in " .*·")


def lookup(unit: str) -> tuple[str, float] | None:
    """The SI unit and the factor to it, in any letter case and spacing."""
    for si, factors in UNITS.items():
        for name, factor in factors.items():
            if _plain(name) == _plain(unit):
                return si, factor
    return None
