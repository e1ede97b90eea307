# Ten tasks of DeepMind Control, for 50,000 frames. The first five were open to tuning.
algorithms: [dhmbpo, sac]
tasks:
  - shimmy:dm_control/walker-run-v0
  - shimmy:dm_control/finger-spin-v0
  - shimmy:dm_control/cartpole-swingup_sparse-v0
  - shimmy:dm_control/quadruped-run-v0
  - shimmy:dm_control/hopper-stand-v0
  - shimmy:dm_control/cheetah-run-v0
  - shimmy:dm_control/walker-walk-v0
  - shimmy:dm_control/reacher-hard-v0
  - shimmy:dm_control/ball_in_cup-catch-v0
  - shimmy:dm_control/acrobot-swingup-v0
seeds: 3
settings: {eval_every: 10000, eval_episodes: 10}
