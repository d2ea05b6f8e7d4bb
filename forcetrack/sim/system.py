"""A scene: its fixed structure, and the values that may be changed, batched and differentiated."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float

from forcetrack import tables
from forcetrack.errors import choices
from forcetrack.sim import spatial
from forcetrack.sim.collision import dispatch
from forcetrack.sim.errors import InputError, SceneError, as_array, bounded, unit_quaternion
from forcetrack.sim.model import mass_properties, summary
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.shapes import Shape, Shapes
from forcetrack.sim.model.source import Source
from forcetrack.sim.model.state import State
from forcetrack.sim.model.topology import Joint, Topology
from forcetrack.sim.sensors.contact_forces import Forces

ENGINES = ("forcetrack", "xla", "brax", "mjx", "mujoco")


class System(struct.PyTreeNode):
    """Each `with_` method returns a changed copy. Every value given to one may be a tracer."""

    parameters: Parameters
    init_q: Float[Array, " nq"]
    init_mocap: Float[Array, "mocap 7"]
    geom_mass: Float[Array, " geom"]  # [kg] what each geom adds to its body
    topology: Topology = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)
    engine: str = struct.field(pytree_node=False, default="forcetrack")

    def __repr__(self) -> str:
        sizes = f"nq={self.nq}, nv={self.nv}, nu={self.nu}, pairs={len(self.topology.pairs.geoms)}"
        return f"System({self.source.label!r}, {sizes}, engine={self.engine!r})"

    def _repr_html_(self) -> str:
        scene = self.source, self.topology, self.parameters
        return (
            tables.as_html(summary.headline(*scene), summary.tables(*scene)) if self.init_q.ndim == 1 else ""
        )

    @property
    def nq(self) -> int:
        return self.topology.nq

    @property
    def nv(self) -> int:
        return self.topology.nv

    @property
    def nu(self) -> int:
        return self.topology.nu

    @property
    def timestep(self) -> Array:
        return self.parameters.timestep

    @property
    def gravity(self) -> Array:
        return self.parameters.gravity

    @property
    def body_names(self) -> tuple[str, ...]:
        """In the order of the rows of `state.x`."""
        return self.source.names["body"][1:]

    @property
    def pair_names(self) -> list[tuple[str, str]]:
        names = self.source.names["geom"]
        return [(names[first], names[second]) for first, second in self.topology.pairs.geoms]

    def forces(self, state: State) -> Forces:
        """The contact forces and gaps of a state, by name: for a controller to look at."""
        return Forces(
            state.pairs,
            state.listed,
            state.gap,
            state.x.pos,
            state.x.rot,
            self.parameters,
            self.topology.pair_geoms,
            self.source,
        )

    def keyframe(self, name: str) -> tuple[Array, Array]:
        """The q and qd of a keyframe."""
        key = self.source.model.key(self.source.index("key", name))
        return as_array("qpos", key.qpos), as_array("qvel", key.qvel)

    def with_engine(self, engine: str) -> Self:
        """`xla` is the same physics as `forcetrack`, with no kernel. The rest are their own."""
        if engine not in ENGINES:
            raise InputError(f"no engine {engine!r}; {choices(engine, ENGINES)}")
        return self.replace(engine=engine)

    def with_options(
        self, *, timestep: Any = None, gravity: Any = None, max_contacts: int | None = None
    ) -> Self:
        """`max_contacts` is the room in the contact buffer, in points. A new one needs a new kernel and state."""
        step = None if timestep is None else bounded("timestep", timestep, positive=True)
        pull = None if gravity is None else as_array("gravity", gravity, (3,))
        system = self._set(..., timestep=step, gravity=pull)
        if max_contacts is None:
            return system
        if not isinstance(max_contacts, numbers.Integral) or not 1 <= max_contacts <= dispatch.MOST_CONTACTS:
            raise InputError(
                f"max_contacts must be a whole number from 1 to {dispatch.MOST_CONTACTS}, not {max_contacts!r}"
            )
        return system._with_pairs(np.arange(len(self.topology.pairs.geoms)), int(max_contacts))

    def with_pairs(self, *kept: str | Sequence[str]) -> Self:
        """With only these contacts, each between two geoms or bodies, or of one with all that it can touch."""
        geoms, chosen = self.topology.pairs.geoms, np.zeros(len(self.topology.pairs.geoms), bool)
        for names in ([x] if isinstance(x, str) else x for x in kept):
            if not 1 <= len(names) <= 2 or not all(isinstance(x, str) for x in names):
                raise InputError(
                    f"a pair is one name or two, as in with_pairs(('foot', 'floor'), 'hand'), not {names!r}"
                )
            chosen |= self.source.sides(geoms, *names) != 0
        return self._with_pairs(np.flatnonzero(chosen), self.topology.pairs.asked_capacity)

    def _with_pairs(self, rows: np.ndarray, capacity: int | None) -> Self:
        topology, old = self.topology, self.topology.pairs
        shapes = Shapes.of(self.source.model, old.geoms[rows])
        pairs = dispatch.arrange(
            shapes, topology.tree, topology.geom_body, old.geoms[rows], old.margin[rows], old.spin, capacity
        )
        pairs = pairs._replace(is_subset=old.is_subset or len(rows) < len(old.geoms), asked_capacity=capacity)
        values = {name: x[rows] for name, x in vars(self.parameters).items() if name.startswith("pair_")}
        topology = dataclasses.replace(topology, shapes=shapes, pairs=pairs)
        return self.replace(topology=topology, parameters=self.parameters.replace(**values))

    def with_terrain(self, name: str, *, heights: Any) -> Self:
        """Set the (row, column) heights [m] of a height field geom. Rows run along y, from the least."""
        geom, shapes = self.source.index("geom", name), self.topology.shapes
        if shapes.kind[geom] != Shape.HEIGHT_FIELD:
            raise SceneError(
                f"geom {name!r} is a {Shape(shapes.kind[geom]).name.lower()}, and not a height field"
            )
        first, columns, rows = shapes.grids[shapes.form[geom]].tolist()
        heights = as_array(f"geom {name!r}: heights", heights, (rows, columns))
        return self._set(slice(first, first + rows * columns), terrain_heights=heights.ravel())

    def with_contact(
        self,
        first: str,
        second: str,
        *,
        friction: Any = None,
        restitution: Any = None,
        stiffness: Any = None,
        damping: Any = None,
        torsional_friction: Any = None,
        rolling_friction: Any = None,
    ) -> Self:
        """Set the contact between two geoms or bodies.

        A `restitution` makes it rigid, and a `stiffness` [N/m for each point] compliant. Torsional
        and rolling friction are lever arms [m]; their first use in a scene needs a new kernel.
        """
        pairs, where = self.topology.pairs, f"contact between {first!r} and {second!r}:"
        rows = np.flatnonzero(self.source.sides(pairs.geoms, first, second))
        if restitution is not None and (stiffness is not None or damping is not None):
            raise InputError(
                f"{where} give a restitution (rigid) or a stiffness and damping (compliant), not both"
            )
        system = self
        for column, (name, value) in enumerate(
            {
                "friction": friction,
                "torsional_friction": torsional_friction,
                "rolling_friction": rolling_friction,
            }.items()
        ):
            system = system._set((rows, column), pair_friction=_optional(f"{where} {name}", value))
        if (torsional_friction is not None or rolling_friction is not None) and not pairs.spin:
            system = system.replace(
                topology=dataclasses.replace(self.topology, pairs=pairs._replace(spin=True))
            )
        if restitution is not None:
            bounce = bounded(f"{where} restitution", restitution, most=1)
            return system._set(
                rows, pair_restitution=bounce, pair_timed=1.0, pair_stiffness=0.0, pair_damping=0.0
            )
        if stiffness is not None:
            spring = bounded(f"{where} stiffness", stiffness, positive=True)
            system = system._set(rows, pair_stiffness=spring, pair_restitution=0.0, pair_timed=0.0)
        elif damping is not None:
            known = self.parameters.pair_stiffness
            if not isinstance(known, jax.core.Tracer) and not np.asarray(known)[rows].all():
                raise InputError(f"{where} damping needs a stiffness; a rigid contact takes a restitution")
        return system._set(rows, pair_damping=_optional(f"{where} damping", damping))

    def with_body(
        self,
        name: str,
        *,
        mass: Any = None,
        inertia: Any = None,
        com: Any = None,
        pos: Any = None,
        quat: Any = None,
    ) -> Self:
        """The inertia follows the mass, unless it is given: three moments about the body's axes.

        `pos` and `quat` place it in its parent, as in MJCF. For a free or mocap body that is where it starts.
        """
        body, system, where = self.source.index("body", name), self, f"body {name!r}:"
        if body == 0:
            raise InputError(f"{where} the world has no mass; choose from {', '.join(self.body_names)}")
        if pos is not None or quat is not None:
            system = self._placed(body, where, pos, quat)
        if mass is not None:
            mass, old = (bounded(f"{where} mass", mass, positive=True), self.parameters.body_mass[body])
            scale = spatial.divide(mass, old, old > 0)
            geom_mass = self.geom_mass * jnp.where(self.topology.geom_body == body, scale, 1.0)
            system = system.replace(geom_mass=geom_mass)
            system = system._set(
                body, body_mass=mass, body_inertia=scale * self.parameters.body_inertia[body]
            )
        if inertia is not None:
            inertia = jnp.diag(bounded(f"{where} inertia", inertia, (3,), positive=True))
        return system._set(
            body, body_inertia=inertia, body_com=None if com is None else as_array(f"{where} com", com, (3,))
        )

    def _placed(self, body: int, where: str, pos: Any, quat: Any) -> Self:
        model, tree = self.source.model, self.topology.tree

        def changed(pose: Any) -> Array:
            pose = as_array("pose", pose)
            if pos is not None:
                pose = pose.at[:3].set(as_array(f"{where} pos", pos, (3,)))
            return pose if quat is None else pose.at[3:].set(unit_quaternion(f"{where} quat", quat))

        if (mocap := model.body_mocapid[body]) >= 0:
            return self.replace(init_mocap=self.init_mocap.at[mocap].set(changed(self.init_mocap[mocap])))
        if model.body_jntnum[body] and model.jnt_type[model.body_jntadr[body]] == Joint.FREE:
            start = int(model.jnt_qposadr[model.body_jntadr[body]])
            return self.replace(
                init_q=self.init_q.at[start : start + 7].set(changed(self.init_q[start : start + 7]))
            )
        if (own := self.parameters.placements) is not None:
            pose = changed(jnp.concatenate([own.body_pos[body], own.body_quat[body]]))
            own = own._replace(
                body_pos=own.body_pos.at[body].set(pose[:3]), body_quat=own.body_quat.at[body].set(pose[3:])
            )
            return self.replace(parameters=self.parameters.replace(placements=own))
        poses = jnp.zeros((0, 7)) if self.parameters.body_pose is None else self.parameters.body_pose
        if body not in tree.posed:
            tree = tree._replace(posed=np.append(tree.posed, body))
            poses = jnp.concatenate(
                [poses, as_array("pose", np.r_[model.body_pos[body], model.body_quat[body]])[None]]
            )
        row = tree.posed.tolist().index(body)
        parameters = self.parameters.replace(body_pose=poses.at[row].set(changed(poses[row])))
        return self.replace(topology=dataclasses.replace(self.topology, tree=tree), parameters=parameters)

    def with_geom(self, name: str, *, size: Any) -> Self:
        """Resize a geom, as if the MJCF had said so: its body's inertia follows.

        So does the mass, where it came from a density.
        """
        geom, model, parameters = (self.source.index("geom", name), self.source.model, self.parameters)
        shape, body = Shape(model.geom_type[geom]), int(model.geom_bodyid[geom])
        if shape not in mass_properties.SIZES:
            raise SceneError(f"geom {name!r} is a {shape.name.lower()}, which has no size to set")
        count, old = mass_properties.SIZES[shape], parameters.geom_size[geom]
        new = old.at[:count].set(bounded(f"geom {name!r}: size", size, (count,), positive=True))
        system = self._set(geom, geom_size=new)
        if model.body_mass[body] == 0:
            return system
        pos, rotation = (np.array(model.geom_pos[geom]), spatial.matrix(np.array(model.geom_quat[geom])))
        (old_volume, old_spread), (volume, spread) = (
            mass_properties.solid(shape, old),
            mass_properties.solid(shape, new),
        )
        old_mass = self.geom_mass[geom]
        mass = old_mass * volume / old_volume if self.source.by_density[geom] else old_mass
        total = mass_properties.body_moments(
            parameters.body_mass[body], parameters.body_com[body], parameters.body_inertia[body]
        )
        for signed, squares in ((-old_mass, old_spread), (mass, spread)):
            total += mass_properties.moments(
                signed, pos, rotation @ jnp.diag(jnp.stack(squares)) @ rotation.T
            )
        body_mass, com, inertia = mass_properties.from_moments(total)
        system = system.replace(geom_mass=self.geom_mass.at[geom].set(mass))
        return system._set(body, body_mass=body_mass, body_com=com, body_inertia=inertia)

    def with_joint(
        self,
        name: str,
        *,
        damping: Any = None,
        friction: Any = None,
        stiffness: Any = None,
        armature: Any = None,
    ) -> Self:
        """The first friction or stiffness on a free joint needs a new kernel."""
        joints = self.topology.joints
        dofs = np.flatnonzero(joints.dof_joint == self.source.index("joint", name))
        if friction is not None or stiffness is not None:
            joints = joints._replace(passive=np.union1d(joints.passive, dofs))
        system = self.replace(topology=dataclasses.replace(self.topology, joints=joints))
        values = {"damping": damping, "friction": friction, "stiffness": stiffness, "armature": armature}
        return system._set(
            dofs, **{f"dof_{key}": _optional(f"joint {name!r}: {key}", x) for key, x in values.items()}
        )

    def with_actuator(self, name: str, *, gain: Any = None, kp: Any = None, kv: Any = None) -> Self:
        """`gain` is the force for a unit of input. `kp` and `kv` are those of a servo in MJCF."""
        index, where = self.source.index("actuator", name), f"actuator {name!r}:"
        kp, kv = _optional(f"{where} kp", kp), _optional(f"{where} kv", kv)
        if (kp is not None or kv is not None) and index not in self.topology.actuators.servo:
            raise SceneError(
                f"{where} a motor has a gain but no kp or kv; make it a <position> or <velocity> actuator"
            )
        if gain is not None:
            gain = as_array(f"{where} gain", gain, ())
        else:
            gain = kv if self.source.model.actuator_biasprm[index, 1] == 0 and kp is None else kp
        system = self._set((index, 0), actuator_gain=gain)
        for column, value in ((1, kp), (2, kv)):
            system = system._set((index, column), actuator_bias=None if value is None else -value)
        return system

    def _set(self, index: Any, **values: Any) -> Self:
        changes = {}
        for name, value in values.items():
            if value is not None:
                array = as_array(name, getattr(self.parameters, name))
                changes[name] = array.at[index].set(value)
        return self.replace(parameters=self.parameters.replace(**changes))


def _optional(name: str, value: Any) -> Array | None:
    return None if value is None else bounded(name, value)
