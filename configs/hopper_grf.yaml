# Hop twice a second, with a half sine of ground force whose mean is the weight: 98.1 N x pi / (2 x 0.5).
scene: scenes/hopper.xml
contacts:
  - {between: [foot, floor], stiffness: {log_uniform: [1.0e4, 4.0e4]}, damping: 30}
joints:
  leg: {damping: {uniform: [2, 10]}}
actuators:
  leg: {gain: {uniform: [0.9, 1.1]}, delay: 0.004}
targets:
  ground: {between: [foot, floor], kind: gait, peak: 308.2, period: 0.5, duty: 0.5, phase: 0.75}
observations:
  force: {noise: 1, delay: 0.004, history: 2}
  target: {ahead: [0, 0.008, 0.04]}
  phase:
  gap: {scale: 0.02}
  joint_position:
  joint_velocity: {noise: 0.005}
  action: {history: 2}
loss:
  force: {shape: abs, weighting: even, scale: 30}
  approach: 0
  peak: 0
  height: {kind: pose, joint: height, goal: {kind: sine, mean: -0.085, amplitude: 0.085, frequency: 2, phase: 0.25}, scale: 0.1, shape: square}
episode: {seconds: 10, control_rate: 250, start: {position: {height: -0.02, leg: -0.07}}}
controller: {kind: residual}
train: {updates: 600, seconds: 3, learning_rate: 0.01}
