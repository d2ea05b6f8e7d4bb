<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.55 0.6 0.68 1"/>
    <joint axis="0 1 0" armature="0.01"/>
    <position kp="60" kv="2" ctrlrange="-0.8 0.8" forcerange="-25 25"/>
    <default class="thigh">
      <geom type="capsule" size="0.022" fromto="0 0 0 -0.1 0 -0.15" mass="0.6"/>
    </default>
    <default class="shin">
      <geom type="capsule" size="0.013" fromto="0 0 0 0.1 0 -0.15" mass="0.15"/>
    </default>
    <default class="foot">
      <geom size="0.022" pos="0.1 0 -0.15" mass="0.05" contype="1" rgba="0.9 0.45 0.15 1"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0.6 0.6 0.1" conaffinity="1" rgba="0.85 0.85 0.85 1"/>
    <body name="torso" pos="0 0 0.322">
      <freejoint name="torso"/>
      <geom type="box" size="0.24 0.1 0.045" mass="8.8" rgba="0.35 0.55 0.75 1"/>
      <body name="front_left_thigh" pos="0.2 0.13 0">
        <joint name="front_left_roll" axis="1 0 0"/>
        <joint name="front_left_hip"/>
        <geom class="thigh"/>
        <body name="front_left_shin" pos="-0.1 0 -0.15">
          <joint name="front_left_knee"/>
          <geom class="shin"/>
          <geom name="front_left" class="foot"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.2 -0.13 0">
        <joint name="front_right_roll" axis="1 0 0"/>
        <joint name="front_right_hip"/>
        <geom class="thigh"/>
        <body name="front_right_shin" pos="-0.1 0 -0.15">
          <joint name="front_right_knee"/>
          <geom class="shin"/>
          <geom name="front_right" class="foot"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.2 0.13 0">
        <joint name="rear_left_roll" axis="1 0 0"/>
        <joint name="rear_left_hip"/>
        <geom class="thigh"/>
        <body name="rear_left_shin" pos="-0.1 0 -0.15">
          <joint name="rear_left_knee"/>
          <geom class="shin"/>
          <geom name="rear_left" class="foot"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.2 -0.13 0">
        <joint name="rear_right_roll" axis="1 0 0"/>
        <joint name="rear_right_hip"/>
        <geom class="thigh"/>
        <body name="rear_right_shin" pos="-0.1 0 -0.15">
          <joint name="rear_right_knee"/>
          <geom class="shin"/>
          <geom name="rear_right" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="front_left_roll" joint="front_left_roll"/>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_roll" joint="front_right_roll"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_roll" joint="rear_left_roll"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_roll" joint="rear_right_roll"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>
</mujoco>
