# What `mbrl fit` starts from.

model:
  members: 4
  hidden: [160, 160, 160]
  activation: silu
  variance_weighting: 0.5
  range_margin: 1.0
  respect_limits: true
  fit:
    stop_early: true
    first_steps: 20000
    learning_rate: 3e-3
    weight_decay: [0.05]
    decoupled_decay: true
    recent_share: 0
