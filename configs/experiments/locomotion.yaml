# dhmbpo's fast preset on five tasks.
algorithms: [dhmbpo]
tasks: [Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
seeds: 3
overrides:
  - tasks: [Walker2d-v5, Ant-v5, Humanoid-v5]
    settings: {eval_every: 5000}
