algorithms: [mbsac, ddppo, pets, sac, td3, ddpg]
tasks: [Pendulum-v1]
seeds: 3
settings: {eval_episodes: 20}
overrides:
  - algorithms: [pets]
    settings: {eval_every: 2000}
