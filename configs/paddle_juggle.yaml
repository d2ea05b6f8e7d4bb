# Keep a ball bouncing on a paddle, with the commanded impulse at every bounce.
scene: scenes/paddle.xml
contacts:
  - {between: [ball, paddle], restitution: 0.8, friction: 0}
targets:
  hit: {between: [ball, paddle], measure: impulse, value: {uniform: [0.34, 0.46]}}
observations:
  target:
  gap: {noise: 2.0e-4}
  impulse:
  joint_position: {noise: 1.0e-4}
  joint_velocity: {noise: 2.0e-3}
loss:
  impulse: {shape: abs, weighting: even, scale: 0.04}
  centre: {kind: pose, joint: paddle, scale: 0.1, shape: square}
episode: {seconds: 25, control_rate: 250, start_gap: [0.18, 0.22]}
controller: {kind: mlp}
train: {updates: 600, seconds: 2, learning_rate: 0.02}
