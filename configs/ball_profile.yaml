# Follow random force commands with a ball of unknown mass, on a floor of unknown stiffness, through late sensors.
scene: scenes/ball.xml
bodies:
  ball: {mass: {uniform: [0.8, 1.25]}}
contacts:
  - {between: [ball, floor], stiffness: {log_uniform: [2.0e3, 3.0e4]}, damping: 10, friction: 0.5}
targets:
  floor: {between: [ball, floor], kind: random, range: [2, 10], every: 0.25, blend: 0.06, fade: 0.3}
observations:
  force: {noise: 0.02, delay: 0.012, history: 4}
  target: {ahead: [0, 0.008, 0.016], history: 3, stride: 2}
  speed: {kind: velocity, of: ball, axes: z, noise: 2.0e-4, delay: 0.012, history: 2}
  action: {history: 6}
loss:
  force: {shape: square, weighting: even, scale: 1}
  approach: 0
  peak: 0
episode: {seconds: 2, control_rate: 250, start_gap: [0, 0]}
controller: {kind: residual}
train: {updates: 1000, seconds: 1, learning_rate: 0.01}
