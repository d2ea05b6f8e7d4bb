# Close two fingers on a box of unknown width, without seeing it. Lift it, and grip as commanded, from 0.5 to 10 N.
scene: scenes/gripper.xml
geoms:
  object: {size: [{uniform: [0.015, 0.029]}, 0.02, 0.02]}
contacts:
  - {between: [left_pad, object], stiffness: 3.0e3, damping: 5, friction: 0.8, torsional_friction: 0.005}
  - {between: [right_pad, object], stiffness: 3.0e3, damping: 5, friction: 0.8, torsional_friction: 0.005}
joints:
  left: {friction: {uniform: [0, 0.2]}}
  right: {friction: {uniform: [0, 0.2]}}
signals:
  grip: {kind: ramp, values: [0, {uniform: [0.5, 10]}, {uniform: [0.5, 10]}], times: [0.05, 0.15, 0.7]}
targets:
  left: {between: [left_pad, object], kind: mix, of: {grip: 1}}
  right: {between: [right_pad, object], kind: mix, of: {grip: 1}}
observations:
  force: {noise: 0.005, delay: 0.008, history: 3}
  target: {ahead: [0, 0.008, 0.1], history: 2, stride: 2}
  joint_position: {of: [left, right], scale: 0.01}
  joint_velocity: {of: [left, right], noise: 2.0e-4, history: 2}
  goal_error:
  action: {of: [left, right], history: 3}
loss:
  force: {shape: square, weighting: even, scale: 0.5}
  hold: {kind: force, weight: 2}
  approach: 0
  peak: 0
  lift: {kind: pose, body: hand, axes: z, goal: {kind: ramp, values: [0, 0.05], times: [0.35, 0.85]}, scale: 0.02, shape: square}
  centre: {kind: pose, body: object, axes: x, scale: 0.02, shape: square}
  smoothness: {shape: square, weighting: even, weight: 0.3}
  slip: {weight: 0.1, scale: 0.02}
episode: {seconds: 1.6, control_rate: 250, start: {}}
controller: {kind: residual}
train: {updates: 800, seconds: 1.2, learning_rate: 0.01}
