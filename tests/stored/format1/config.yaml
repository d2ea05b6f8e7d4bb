scene: scene/ball.xml
engine: forcetrack
contacts:
- between:
  - ball
  - floor
  friction: 0.5
  stiffness: 20000.0
  damping: 20.0
targets:
  floor:
    between:
    - ball
    - floor
    kind: constant
    value: 1.0
episode:
  seconds: 0.6
  control_rate: 250.0
  start_gap:
  - 0.01
  - 0.03
controller:
  kind: mlp
  width: 4
  depth: 2
train:
  updates: 44
  worlds: 16
  learning_rate: 0.05
seed: 0
