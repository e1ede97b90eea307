# How many seeds learn to hop?
algorithms: [dhmbpo, mbsac, ddppo, mbpo]
tasks: [Hopper-v5]
seeds: 10
settings: {steps: 25000}
overrides:
  - algorithms: [dhmbpo]
    settings: {eval_every: 1250}
