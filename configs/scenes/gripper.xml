<mujoco model="gripper">
  <option timestep="0.002"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.55 0.6 0.68 1"/>
    <default class="finger">
      <joint type="slide" damping="1" armature="0.1" range="-0.005 0.03"/>
      <geom type="capsule" size="0.004" fromto="0 0 0 0 0 0.06" mass="0.03"/>
    </default>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="0.12 0.12 0.1" contype="1" rgba="0.85 0.85 0.85 1"/>
    <body name="hand" pos="0 0 0.09" gravcomp="1">
      <joint name="lift" type="slide" axis="0 0 1" damping="5"/>
      <geom type="box" size="0.055 0.015 0.008" mass="0.5"/>
      <body name="left" pos="-0.04 0 -0.07" childclass="finger" gravcomp="1">
        <joint name="left" axis="1 0 0"/>
        <geom/>
        <geom name="left_pad" type="sphere" size="0.01" mass="0.02" contype="1" rgba="0.9 0.45 0.15 1" class="main"/>
      </body>
      <body name="right" pos="0.04 0 -0.07" childclass="finger" gravcomp="1">
        <joint name="right" axis="-1 0 0"/>
        <geom/>
        <geom name="right_pad" type="sphere" size="0.01" mass="0.02" contype="1" rgba="0.9 0.45 0.15 1" class="main"/>
      </body>
    </body>
    <body name="object" pos="0 0 0.02">
      <freejoint name="object"/>
      <geom name="object" type="box" size="0.025 0.02 0.02" mass="0.04" conaffinity="1" rgba="0.35 0.55 0.75 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="lift" joint="lift" ctrlrange="-10 10"/>
    <motor name="left" joint="left" ctrlrange="-20 20"/>
    <motor name="right" joint="right" ctrlrange="-20 20"/>
  </actuator>
</mujoco>
