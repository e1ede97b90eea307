# What `make demo` runs. The slower goes first, so that two workers end together.
algorithms: [dhmbpo, sac]
tasks: [HalfCheetah-v5]
seeds: 3
settings: {steps: 5000, eval_every: 1000, eval_episodes: 2}
