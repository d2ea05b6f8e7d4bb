"""Put the physical values of a task into its scene."""

import contextlib
from typing import Any

import jax
import numpy as np

from forcetrack import sim
from forcetrack.errors import UserError
from forcetrack.sim import engines
from forcetrack.sim.model import mass_properties
from forcetrack.sim.model.topology import Joint
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema import Physics
from forcetrack.training.config.yaml_source import Origin
from forcetrack.training.tasks import randomization


def values_of(config: Physics) -> dict[str, Any]:
    """Those that can be traced. `load_scene` sets the others."""
    values = randomization.as_tree({name: getattr(config, name) for name in Physics.model_fields})
    values["options"].pop("max_contacts", None)
    return values


def apply(system: sim.System, values: dict[str, Any], origin: Origin | None = None) -> sim.System:
    """Sizes come first, so that a mass that is given stands. `origin` places any mistake."""

    def at(*keys: Any) -> Any:
        return origin.at(*keys) if origin else contextlib.nullcontext()

    def spread(numbers: list[Any], count: int) -> list[Any]:
        return numbers * count if len(numbers) == 1 else numbers

    system = system.with_options(**values["options"])
    for name, geom in values["geoms"].items():
        with at("geoms", name):
            shape = system.source.model.geom_type[system.source.index("geom", name)]
            system = system.with_geom(name, size=spread(geom["size"], mass_properties.SIZES.get(shape, 1)))
    for name, body in values["bodies"].items():
        with at("bodies", name):
            system = system.with_body(name, **body | {"inertia": spread(body.get("inertia", []), 3) or None})
    for name, joint in values["joints"].items():
        with at("joints", name):
            system = system.with_joint(name, **joint)
    for name, actuator in values["actuators"].items():
        with at("actuators", name):
            system = system.with_actuator(name, **{key: actuator.get(key) for key in ("gain", "kp", "kv")})
    for index, contact in enumerate(values["contacts"]):
        with at("contacts", index):
            system = system.with_contact(
                *contact["between"], **{k: x for k, x in contact.items() if k != "between"}
            )
    return system


def load_scene(loaded: Loaded) -> sim.System:
    """As the scene file has it, but for the engine, the pairs, the room for contacts and the actuators' limits."""
    with loaded.origin.at("scene"):
        system = sim.load(loaded.scene).with_engine(loaded.config.engine)
    if loaded.config.pairs is not None:
        with loaded.origin.at("pairs"):
            system = system.with_pairs(*loaded.config.pairs)
    with loaded.origin.at("options", "max_contacts"):
        system = system.with_options(max_contacts=loaded.config.options.max_contacts)
    for name in (name for name, body in loaded.config.bodies.items() if body.pos or body.quat):
        joints = system.topology.joints
        with loaded.origin.at("bodies", name):
            if Joint.FREE in joints.kind[joints.body == system.source.index("body", name)]:
                raise UserError("a free body has no fixed place; move its start with episode.start.position")
    limits = np.array(system.parameters.actuator_control_range)
    for name, actuator in loaded.config.actuators.items():
        with loaded.origin.at("actuators", name):
            index = system.source.index("actuator", name)
        if actuator.limit:
            (low, high), (least, most) = limits[index], np.array(actuator.limit, limits.dtype)
            if not low <= least < most <= high:
                problem = f"must be a range within the scene's, which is {low:g} to {high:g}"
                raise loaded.origin.error(("actuators", name, "limit"), problem)
            limits[index] = least, most
    return system.replace(parameters=system.parameters.replace(actuator_control_range=jax.device_put(limits)))


def build_system(loaded: Loaded, scene: sim.System | None = None) -> sim.System:
    """With each spread at its middle."""
    system = apply(scene or load_scene(loaded), randomization.middle(values_of(loaded.config)), loaded.origin)
    with loaded.origin.at("engine"):
        engines.require(system)
    return system
