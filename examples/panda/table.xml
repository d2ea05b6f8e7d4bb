<mujoco>
  <worldbody>
    <body name="table" pos="0.6 0 0.48">
      <geom name="table" type="box" size="0.25 0.4 0.02" rgba="0.7 0.55 0.4 1"/>
    </body>
  </worldbody>
</mujoco>
