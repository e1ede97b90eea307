# Model-based learners beside model-free ones, each on its fast preset.
algorithms: [dhmbpo, mbsac, ddppo, mbpo, sac, droq]
tasks: [Hopper-v5, HalfCheetah-v5]
seeds: 3
settings: {steps: 30000}
