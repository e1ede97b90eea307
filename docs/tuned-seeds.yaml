# The seeds from 0 on which other settings were tried before a preset was chosen.
dhmbpo:
  HalfCheetah-v5: [0, 1, 2]
  Humanoid-v5: [0]
  Walker2d-v5: [0]
  cartpole-swingup_sparse-v0: [0]
  finger-spin-v0: [0]
  hopper-stand-v0: [0]
  walker-run-v0: [0]
mbsac: {Hopper-v5: [0, 1, 2], Pendulum-v1: [1, 2]}
ddppo: {Ant-v5: [0, 1], Walker2d-v5: [0, 1, 2]}
steve: {Hopper-v5: [0, 1, 2]}
mbpo: {Hopper-v5: [0, 1]}
ddpg: {Pendulum-v1: [1]}
