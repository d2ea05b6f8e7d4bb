scene: scene/ball.xml
engine: forcetrack
contacts:
- between: [ball, floor]
  friction: 0.5
  stiffness: 20000.0
  damping: 20.0
bodies: {}
geoms: {}
joints: {}
actuators: {}
options: {}
signals: {}
targets:
  floor:
    kind: constant
    value: 1.0
    between: [ball, floor]
    measure: normal
motions: {}
pushes: {}
observations:
  gap: {kind: gap, noise: 0.0, bias: 0.0, delay: 0.0, history: 1, stride: 1}
  force_error: {kind: force_error, noise: 0.0, bias: 0.0, delay: 0.0, history: 1,
    stride: 1}
  joint_position: {kind: joint_position, noise: 0.0, bias: 0.0, delay: 0.0, 
      history: 1, stride: 1}
  joint_velocity: {kind: joint_velocity, noise: 0.0, bias: 0.0, delay: 0.0, 
      history: 1, stride: 1}
loss:
  force: {kind: force, weight: 1.0, shape: log, weighting: rising}
  gap: {kind: gap, weight: 0.5, shape: log, weighting: rising}
  approach: {kind: approach, weight: 0.05, shape: log, weighting: rising}
  peak: {kind: peak, weight: 0.03, ratio: 1.2, shape: log, weighting: rising}
episode:
  seconds: 0.4
  control_rate: 250.0
  start_gap: [0.01, 0.03]
controller: {kind: residual, width: 4, depth: 2, base: best}
train: {method: shac, updates: 12, worlds: 16, optimiser: soap, learning_rate: 
    0.05, schedule: linear, warmup: 0, clip: 3.0, window: 32, discount: 0.99, 
    tensorboard: false}
seed: 0
