# Land 10 kg from 0.5 m on a stroke of 0.25 m. On a hard floor the least possible peak is m g (1 + 0.5 / 0.25) = 294.3 N.
scene: scenes/hopper.xml
contacts:
  - {between: [foot, floor], stiffness: {log_uniform: [1.0e4, 4.0e4]}, damping: 30}
actuators:
  leg: {delay: 0.004}
targets:
  ground: {between: [foot, floor], measure: ceiling, value: 320}
observations:
  force: {noise: 1, delay: 0.004}
  gap: {scale: 0.05}
  joint_position:
  joint_velocity: {noise: 0.005}
  action:
loss:
  force: {weighting: even}
  peak: {weight: 2, shape: abs}
  smoothness: {weight: 2, shape: square, weighting: even}
  stand: {kind: pose, joint: leg, goal: -0.1, weight: 0.05, scale: 0.1}
  rest: {kind: velocity, joint: height, weight: 0.05, scale: 0.5}
episode: {seconds: 1.2, control_rate: 250, start: {position: {height: 0.5}}}
controller: {kind: residual, base: impedance}
train: {updates: 2000, worlds: 32, clip: 10, learning_rate: 0.01}
