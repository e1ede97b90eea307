# First make the data: python benchmarks/offline_data.py data
algorithms: [dhmbpo, td3_bc]
tasks: [Hopper-v5, HalfCheetah-v5]
seeds: 3
settings: {eval_every: 30000, eval_episodes: 10}
overrides:
  - tasks: [Hopper-v5]
    grid: {offline.data: [data/hopper-medium.npz, data/hopper-replay.npz]}
  - tasks: [HalfCheetah-v5]
    grid: {offline.data: [data/cheetah-replay.npz, data/cheetah-small.npz]}
