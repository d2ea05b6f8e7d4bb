# Shift 12 kg among four feet as commanded. The commands share three signals, so they always add up to the weight.
scene: scenes/quadruped.xml
bodies:
  torso: {com: [{uniform: [-0.02, 0.02]}, {uniform: [-0.01, 0.01]}, 0]}
contacts:
  - {between: [front_left, floor], stiffness: 2.0e4, damping: 100}
  - {between: [front_right, floor], stiffness: 2.0e4, damping: 100}
  - {between: [rear_left, floor], stiffness: 2.0e4, damping: 100}
  - {between: [rear_right, floor], stiffness: 2.0e4, damping: 100}
signals:
  forward: &shift {kind: random, range: [-8, 8], every: 0.8, blend: 0.5, fade: 0.6}
  left: *shift
  diagonal: *shift
targets:
  front_left: {body: front_left, kind: mix, mean: 29.43, of: {forward: 1, left: 1, diagonal: 1}}
  front_right: {body: front_right, kind: mix, mean: 29.43, of: {forward: 1, left: -1, diagonal: -1}}
  rear_left: {body: rear_left, kind: mix, mean: 29.43, of: {forward: -1, left: 1, diagonal: -1}}
  rear_right: {body: rear_right, kind: mix, mean: 29.43, of: {forward: -1, left: -1, diagonal: 1}}
observations:
  force: {noise: 0.2, delay: 0.01}
  target: {ahead: [0, 0.1, 0.3]}
  joint_position: {noise: 1.0e-4}
  joint_velocity: {noise: 2.0e-3}
loss:
  force: {shape: abs, weighting: even, scale: 5}
  approach: 0
  peak: 0
  smoothness: {shape: square, weighting: even, weight: 3}
  level: {kind: pose, body: torso, axes: tilt, scale: 0.3, shape: square}
  height: {kind: pose, body: torso, axes: z, scale: 0.1, shape: square}
episode: {seconds: 4, control_rate: 100, start: {position: {torso: [0, 0, -0.0015, 0, 0, 0]}}}
controller: {kind: residual}
train: {updates: 500, worlds: 32, learning_rate: 0.01}
