# Small networks that learn in minutes on one core. Layers that match a run apply from the top down.

- settings:
    steps: 50000
    warmup: 1000
    replay.batch_size: 128
    learner:
      actor: {hidden: [128, 128], activation: hardswish, head_scale: 0.01}
      critic: {hidden: [128, 128], activation: hardswish, head_scale: 0.01, layer_norm: true}
      actor_rate: 1e-3
      critic_rate: 1e-3
      target_rate: 0.01
      policy_averaging: 0.01
      normalise_observations: true

- algorithms: [dhmbpo, mbsac, ddppo, steve, mbpo, macura, sac]
  settings:
    learner.temperature: {initial: 0.1, learning_rate: 1e-3, entropy_per_action: -0.5}

- algorithms: [dhmbpo, mbsac, ddppo, steve, mbpo, macura]
  settings:
    model:
      members: 4
      hidden: [128, 128, 128]
      activation: hardswish
      noise: input
      variance_weighting: 0.5
      sample: state
      range_margin: 1.0
      respect_limits: true
      fit_every: 200
      lag: 100
      fit:
        kind: budget
        steps: 150
        first_steps: 800
        learning_rate: 2e-3
        weight_decay: [0.01]
        decoupled_decay: true

- algorithms: [dhmbpo, mbsac, ddppo, steve]
  settings:
    learner:
      discount: 0.995
      bound_values: true
      actor_clipping.norm: 1.0

- algorithms: [dhmbpo]
  settings:
    learner: {horizon: 5, start: state, trace_decay: 1.0, train_on: first_step, actor_value: target_mean}
    rollouts: {every: 50, starts: 256, length: 20, keep: 3, real_ratio: 0.0}

- algorithms: [mbsac, ddppo]
  settings:
    learner: {horizon: 4, start: state, trace_decay: 0.95, actor_value: target_mean}

- algorithms: [ddppo]
  settings:
    model.gradient: {weight: 0.1, neighbours: 2, pool: 2000, batch_size: 32}

- algorithms: [mbpo, macura]
  settings:
    replay.updates_per_step: 6
    learner.actor_every: 2
    rollouts: {every: 50, starts: 2000, length: 5, keep: 5, real_ratio: 0.1}

- algorithms: [macura]
  settings:
    replay.updates_per_step: 4
    learner.exploration: pink
    rollouts: {starts: 1000, length: 10, trust: {quantile: 0.95, factor: 2.0}}
