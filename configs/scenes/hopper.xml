<mujoco model="hopper">
  <option timestep="0.002"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.55 0.6 0.68 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0.5 0.5 0.1" conaffinity="1" rgba="0.85 0.85 0.85 1"/>
    <body name="torso" pos="0 0 0.55">
      <joint name="height" type="slide" axis="0 0 1"/>
      <geom type="box" size="0.12 0.09 0.07" mass="9.7" rgba="0.35 0.55 0.75 1"/>
      <geom type="capsule" size="0.03" fromto="0 0 0.1 0 0 -0.15" mass="0"/>
      <body name="leg" pos="0 0 -0.51">
        <!-- At 0 the leg is at full length, and has a stroke of 0.25 m. -->
        <joint name="leg" type="slide" axis="0 0 -1" range="-0.25 0" damping="5"/>
        <geom type="capsule" size="0.015" fromto="0 0 0 0 0 0.45" mass="0.2"/>
        <geom name="foot" size="0.04" mass="0.1" contype="1" rgba="0.9 0.45 0.15 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="leg" joint="leg" ctrlrange="-200 800"/>
  </actuator>
</mujoco>
