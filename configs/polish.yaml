# Sweep a tool to and fro over a dome that heaves and has an unknown stiffness, pressing with 10 N.
scene: scenes/polisher.xml
contacts:
  - {between: [tool, workpiece], stiffness: {log_uniform: [2.0e3, 2.0e4]}, damping: 20, friction: {uniform: [0.2, 0.4]}}
motions:
  workpiece:
    z: {kind: sine, amplitude: {uniform: [-0.008, 0.008]}, frequency: {uniform: [0.5, 2]}, fade: 0.5}
targets:
  press: {between: [tool, workpiece], kind: ramp, values: [0, 10], times: [0, 0.3]}
observations:
  force: {noise: 0.03, delay: 0.008, history: 4}
  target: {ahead: [0, 0.012]}
  joint_position: {noise: 1.0e-5}
  joint_velocity: {noise: 1.0e-3, history: 3}
  goal_error:
  action: {history: 3}
loss:
  force: {shape: abs, weighting: even, scale: 1}
  approach: 0
  peak: {weight: 0.3, ratio: 1.05}
  stroke: {kind: pose, body: tool, axes: y, goal: {kind: sine, amplitude: 0.08, frequency: 0.5}, scale: 0.03, shape: square, weighting: even}
  lane: {kind: pose, body: tool, axes: x, scale: 0.03, shape: square, weighting: even}
episode: {seconds: 3, control_rate: 250, start_gap: [0, 0]}
controller: {kind: residual}
train: {updates: 800, seconds: 2, learning_rate: 0.01}
