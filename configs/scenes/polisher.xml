<mujoco model="polisher">
  <option timestep="0.002"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.55 0.6 0.68 1"/>
    <joint armature="0.01" damping="0.2"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0.6 0.6 0.1" pos="0.25 0 0" rgba="0.85 0.85 0.85 1"/>
    <geom name="column" type="cylinder" size="0.04 0.15" pos="0 0 0.15"/>
    <body name="turret" pos="0 0 0.34">
      <joint name="sweep" axis="0 0 1"/>
      <geom size="0.05" mass="0.5"/>
      <body name="upper_arm">
        <joint name="shoulder" axis="0 1 0"/>
        <geom type="capsule" size="0.022" fromto="0 0 0 0.25 0 0.1" mass="0.8"/>
        <body name="forearm" pos="0.25 0 0.1">
          <joint name="elbow" axis="0 1 0"/>
          <geom type="capsule" size="0.016" fromto="0 0 0 0.2 0 -0.17" mass="0.5"/>
          <body name="tool" pos="0.2 0 -0.17">
            <geom name="tool" size="0.03" mass="0.3" contype="1" rgba="0.9 0.45 0.15 1"/>
          </body>
        </body>
      </body>
    </body>
    <body name="workpiece" mocap="true" pos="0.45 0 0.12">
      <geom name="workpiece" type="ellipsoid" size="0.25 0.25 0.12" conaffinity="1" rgba="0.35 0.55 0.75 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="sweep" joint="sweep" ctrlrange="-10 10"/>
    <motor name="shoulder" joint="shoulder" ctrlrange="-20 20"/>
    <motor name="elbow" joint="elbow" ctrlrange="-10 10"/>
  </actuator>
</mujoco>
