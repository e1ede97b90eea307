# The seeds from 0 on which other settings were tried before a preset was chosen.
dhmbpo:
  HalfCheetah-v5: [0, 1, 2]
  Ant-v5: [0]
  Hopper-v5: [0]
  Humanoid-v5: [0]
  Swimmer-v5: [0, 1, 2]
  Walker2d-v5: [0]
mbsac: {Hopper-v5: [0, 1, 2], Pendulum-v1: [1, 2]}
ddppo: {Ant-v5: [0, 1], Walker2d-v5: [0, 1, 2]}
steve: {Hopper-v5: [0, 1, 2]}
mbpo: {Hopper-v5: [0, 1]}
ddpg: {Pendulum-v1: [1]}
