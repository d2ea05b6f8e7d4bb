"""URDF as ROS has it, for MuJoCo's compiler: `package://` meshes, links that keep their names and masses, and motors."""

import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf.library import mujoco

_LEAST_MASS = 1e-9  # [kg] and [kg m^2] of a moving link that has none, which MuJoCo would refuse
_SEARCH_PATHS = ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")


def _parsed(text: str, label: str) -> ElementTree.Element:
    """With no regard for namespaces, whose prefixes many files use and do not declare."""
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise SceneError(f"{label}: {error}") from None
    root = builder.close()
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise SceneError(f"{label}: this is a xacro template; expand it first, with xacro FILE > robot.urdf")
    return root


def _package_name(folder: Path) -> str:
    try:
        return (ElementTree.parse(folder / "package.xml").findtext("name") or "").strip()
    except (OSError, ElementTree.ParseError):
        return folder.name


def _resolve(name: str, folder: Path) -> Path | None:
    """A package is looked for around the file, beside each folder around it, and then on ROS's search paths."""
    if not name.startswith("package://"):
        candidates = [folder / name.removeprefix("file://")]
    else:
        package, _, inside = name.removeprefix("package://").partition("/")
        around = [folder.absolute(), *folder.absolute().parents]
        listed = [Path(x) for path in _SEARCH_PATHS for x in os.environ.get(path, "").split(os.pathsep) if x]
        roots = [
            root
            for x in (*around, *listed)
            for root in (x / package, x / "share" / package, *[x] * (package in (x.name, _package_name(x))))
        ]
        candidates = [root / inside for root in roots]
    return next((Path(os.path.normpath(x.absolute())) for x in candidates if x.is_file()), None)


def _mesh_folder(root: ElementTree.Element, folder: Path) -> Path:
    compiler = root.find("mujoco/compiler")
    return folder / ("" if compiler is None else compiler.get("meshdir", ""))


def _meshes(root: ElementTree.Element, folder: Path, label: str) -> dict[ElementTree.Element, Path]:
    """The file of each mesh that is used. MuJoCo drops those that are only for looks, unless it is told not to."""
    compiler, found = root.find("mujoco/compiler"), {}
    shown = compiler is not None and compiler.get("discardvisual") == "false"
    for link in root.findall("link"):
        for mesh in (
            x for role in ("collision", *["visual"] * shown) for x in link.findall(f"{role}/geometry/mesh")
        ):
            name, meshdir = mesh.get("filename", ""), _mesh_folder(root, folder)
            found[mesh] = _resolve(name, meshdir) or _resolve(Path(name).name, meshdir)
            if found[mesh] is None:
                raise SceneError(
                    f"{label}: link {link.get('name')!r}: no file for mesh {name!r}; put its package beside the URDF's, "
                    "or on ROS_PACKAGE_PATH"
                )
    return found


def files(text: str, folder: Path, label: str) -> tuple[list[Path], dict[Path, Path]]:
    """The meshes that it names by path, and those of packages by the place beside it where they would be found."""
    root, plain, packaged = _parsed(text, label), [], {}
    for mesh, file in _meshes(root, folder, label).items():
        name = mesh.get("filename", "")
        if name.startswith("package://") and file != _resolve(Path(name).name, _mesh_folder(root, folder)):
            packaged[Path(os.path.normpath(f"/{name.removeprefix('package://')}").lstrip("/"))] = file
        else:
            plain.append(file)
    return plain, packaged


def spec_of(text: str, folder: Path, label: str) -> Any:
    root = _parsed(text, label)
    files, assets = _meshes(root, folder, label), {}
    for mesh, file in files.items():
        name = f"{file.stem}_{list(dict.fromkeys(files.values())).index(file)}{_ending(file)}"
        assets[name] = assets.get(name) or _mesh_data(file, label)
        mesh.set("filename", name)
    for link in root.findall("link"):
        link[:] = [x for x in link if x.tag != "visual" or all(mesh in files for mesh in x.iter("mesh"))]
    compiler = _child(_child(root, "mujoco"), "compiler")
    compiler.attrib = {"fusestatic": "false", "inertiafromgeom": "false"} | compiler.attrib | {"meshdir": ""}
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, "unicode"), assets=assets)
    spec.assets = assets
    if compiler.get("inertiafromgeom") == "false":
        _carry_nothing(root, spec, label)
    _drive(root, spec, label)
    return spec


def _child(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found


def _ending(file: Path) -> str:
    return file.suffix.lower() if file.suffix.lower() in (".obj", ".msh") else ".stl"


def _mesh_data(file: Path, label: str) -> bytes:
    """MuJoCo reads neither COLLADA nor STL as text."""
    if _ending(file) != ".stl":
        return file.read_bytes()
    import trimesh

    try:
        scene: Any = trimesh.load_scene(file)
        return (scene.convert_units("meters") if scene.units else scene).to_mesh().export(file_type="stl")
    except Exception as error:  # Each format's reader has errors of its own.
        raise SceneError(f"{label}: cannot read the mesh {file}: {error}") from None


def _carry_nothing(root: ElementTree.Element, spec: Any, label: str) -> None:
    """A link with no <inertial> weighs nothing, as one between two joints often does."""

    def mass(body: Any) -> float:
        return body.mass + sum(map(mass, body.bodies))

    for body in (x for x in spec.bodies if x.joints):
        if not mass(body) > 0:
            raise SceneError(
                f"{label}: link {body.name!r} moves, but neither it nor a link on it has a mass; add <inertial>"
            )
    for body in (x for x in spec.bodies if x.joints and not x.mass > 0):
        body.mass, body.inertia, body.ipos, body.explicitinertial = (
            _LEAST_MASS,
            [_LEAST_MASS] * 3,
            [0, 0, 0],
            True,
        )
        body.fullinertia = [float("nan"), 0, 0, 0, 0, 0]


def _drive(root: ElementTree.Element, spec: Any, label: str) -> None:
    """A motor for each joint that has a transmission or, if none has, an effort limit. Its action is the joint's force."""
    joints = {
        x.get("name"): x
        for x in root.findall("joint")
        if x.get("type") in ("revolute", "continuous", "prismatic")
    }
    efforts = {name: abs(float(_child(joint, "limit").get("effort", 0))) for name, joint in joints.items()}
    named = [x.get("name") for x in root.findall("transmission/joint")]
    named += [
        x.get("name") for x in root.findall("ros2_control/joint") if x.find("command_interface") is not None
    ]
    for name in (x for x in named if x not in {joint.get("name") for joint in root.findall("joint")}):
        raise SceneError(f"{label}: a transmission names the joint {name!r}, which there is not")
    for name, effort in efforts.items():
        if joints[name].find("mimic") is None and (name in named if named else effort > 0):
            limits = {"ctrlrange": [-effort, effort], "ctrllimited": True} if effort > 0 else {}
            spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, **limits)
