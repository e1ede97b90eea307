# What `make demo` runs. The slowest goes first, so that two workers end together.
algorithms: [ddppo, mbsac, dhmbpo, sac]
tasks: [HalfCheetah-v5]
settings: {steps: 8000, eval_every: 1000, eval_episodes: 2}
