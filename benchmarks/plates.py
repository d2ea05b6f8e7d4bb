"""Load four force plates' recordings as they are, and train a leg on the running stride among them.

python -m benchmarks.plates FOLDER --out DIR
"""

import argparse
import json
from pathlib import Path

import jax
import numpy as np

from forcetrack import training

RECORDINGS = {
    "GRFZjump.txt": {"rate": 600},
    "jump1.txt": {"column": "GRF"},
    "walk1.forces": {"column": "FY3"},
    "subject02_grf_HiFreq.mot": {"column": "1_ground_force_vy"},
}
LEG = """<mujoco><option timestep="0.001"/><compiler angle="radian"/>
<default><geom contype="0" conaffinity="0"/><joint axis="0 1 0" damping="1" armature="0.02"/></default>
<worldbody><geom name="floor" type="plane" size="1 1 1" conaffinity="1"/>
<body name="trunk" pos="0 0 0.93"><joint name="height" type="slide" axis="0 0 1" damping="0"/>
<geom type="capsule" size="0.14" fromto="0 0 0.15 0 0 0.5" mass="61"/>
<body name="thigh"><joint name="hip"/><geom type="capsule" size="0.06" fromto="0 0 0 0.14 0 -0.42" mass="7.3"/>
<body name="shank" pos="0.14 0 -0.42"><joint name="knee" range="-0.5 1.8"/>
<geom type="capsule" size="0.04" fromto="0 0 0 -0.14 0 -0.42" mass="3.4"/>
<geom name="foot" size="0.05" pos="-0.14 0 -0.42" mass="1" contype="1"/></body></body></body></worldbody>
<actuator><motor name="hip" joint="hip" ctrlrange="-400 400"/><motor name="knee" joint="knee" ctrlrange="-500 500"/></actuator>
</mujoco>"""
TASK = """scene: leg.xml
contacts: [{between: [foot, floor], stiffness: {log_uniform: [8.0e4, 2.0e5]}, damping: 300}]
targets: {ground: {between: [foot, floor], kind: recording}}
observations: {force: {noise: 3, delay: 0.004}, target: {ahead: [0, 0.008, 0.03]}, gap: , joint_position: , joint_velocity: }
loss: {force: {shape: square, weighting: even, scale: 100}, approach: 0, peak: 0, slip: {weight: 0.1}}
episode: {seconds: 0.36, start: {velocity: {height: {uniform: [-0.45, -0.25]}}}}
controller: {kind: residual}
train: {updates: 600, learning_rate: 0.02}
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "leg.xml").write_text(LEG)
    (task := arguments.out / "stride.yaml").write_text(TASK)
    for name, keys in RECORDINGS.items():
        own = [
            f"targets.ground.{key}={json.dumps(x)}"
            for key, x in {"file": str(arguments.folder / name), **keys}.items()
        ]
        script = training.load_task(task, [*own, "episode.seconds=10"]).world(jax.random.key(0)).script
        print(f"{name}: peak {script.all_targets(np.arange(0, 10, 0.001)).max():.0f} N")
    run = training.train(task, arguments.out / "run", own, resume=True)
    report = training.evaluate(run)
    for label, found in (("controller", report), ("baseline", report["baseline"])):
        ground = found["targets"]["ground"]
        print(
            f"{label}: stance RMS {100 * ground['loaded_rms'] / ground['largest_target']:.1f}% of the peak",
            *found["problems"],
        )
