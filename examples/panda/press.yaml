# Menagerie's Panda, unchanged, presses a cylindrical tool on a table with 10 N.
scene:
  robot: menagerie:franka_emika_panda/panda_nohand
  attach: {attachment_site: tool.xml}
  world: table.xml
contacts:
  - {between: [tool, table], stiffness: 5000, damping: 20}
targets:
  press: {between: [tool, table], value: 10}
episode: {seconds: 1.5, start: {keyframe: home}}
train: {updates: 200}
