<mujoco model="paddle">
  <option timestep="0.002"/>
  <worldbody>
    <geom name="floor" type="plane" size="0.3 0.3 0.1" contype="0" conaffinity="0" rgba="0.85 0.85 0.85 1"/>
    <body name="paddle" pos="0 0 0.15" gravcomp="1">
      <joint name="paddle" type="slide" axis="0 0 1" range="-0.12 0.12" stiffness="200" damping="20"/>
      <geom name="paddle" type="box" size="0.08 0.08 0.008" mass="1" rgba="0.35 0.55 0.75 1"/>
    </body>
    <body name="ball" pos="0 0 0.388">
      <joint name="ball" type="slide" axis="0 0 1"/>
      <geom name="ball" size="0.03" mass="0.1" rgba="0.9 0.45 0.15 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="paddle" joint="paddle" ctrlrange="-60 60"/>
  </actuator>
</mujoco>
