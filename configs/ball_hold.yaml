# Land a 1 kg ball from a random height, and press it on the floor with 1 N.
scene: scenes/ball.xml
contacts:
  - {between: [ball, floor], stiffness: 2.0e4, damping: 20, friction: 0.5}
targets:
  floor: {between: [ball, floor], kind: constant, value: 1.0}
episode: {seconds: 2, control_rate: 250, start_gap: [0.1, 0.3]}
controller: {kind: mlp, width: 32, depth: 2}
seed: 0
