<mujoco>
  <worldbody>
    <body name="tool">
      <geom name="tool" type="cylinder" size="0.02 0.05" pos="0 0 0.05" mass="0.2" rgba="0.9 0.6 0.2 1"/>
    </body>
  </worldbody>
</mujoco>
