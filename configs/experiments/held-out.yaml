# Tasks on which no preset was tuned.
algorithms: [dhmbpo, sac]
tasks: [Pusher-v5, Swimmer-v5, "shimmy:dm_control/cheetah-run-v0", "shimmy:dm_control/walker-run-v0"]
seeds: 3
settings: {steps: 25000, eval_every: 5000}
overrides:
  - tasks: [Pusher-v5]
    settings: {eval_episodes: 20}
