# Model-based learners beside model-free ones, each on its fast preset.
algorithms: [dhmbpo, mbsac, ddppo, sac, droq]
tasks: [Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
seeds: 3
settings: {steps: 25000}
overrides:
  - tasks: [HalfCheetah-v5]
    settings: {steps: 30000}
