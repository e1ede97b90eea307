# Two more MuJoCo tasks, for 25,000 steps. No preset was tuned on Pusher.
algorithms: [dhmbpo, sac]
tasks: [Pusher-v5, Swimmer-v5]
seeds: 3
settings: {steps: 25000, eval_every: 5000}
overrides:
  - tasks: [Pusher-v5]
    settings: {eval_episodes: 20}
