<mujoco model="ball">
  <option timestep="0.002"/>
  <default>
    <geom friction="0.5"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body name="ball" pos="0 0 0.3">
      <freejoint name="ball"/>
      <geom name="ball" size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator>
    <!-- A vertical force [N], upward positive. -->
    <motor name="lift" joint="ball" gear="0 0 1 0 0 0" ctrlrange="-30 30"/>
  </actuator>
</mujoco>
