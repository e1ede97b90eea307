# For `mbrl offline`. Steps are updates. Layers that match a run apply from the top down.

- settings:
    precision: auto
    warmup: 0
    steps: 30000
    eval_every: 2500
    replay: {capacity: 100000000, batch_size: 128}
    learner:
      actor: {hidden: [128, 128], activation: silu, head_scale: 0.01}
      actor_rate: 1e-3

- algorithms: [dhmbpo, mopo, mobile, td3_bc]
  settings:
    learner:
      critic: {hidden: [128, 128], activation: silu, head_scale: 0.01, layer_norm: true}
      critic_rate: 1e-3
      target_rate: 0.01
      policy_averaging: 0.01
      normalise_observations: true
      normalise_rewards: true

- algorithms: [dhmbpo, mopo, mobile]
  settings:
    learner:
      bound_values: true
      temperature: {initial: 0.1, learning_rate: 1e-3, entropy_per_action: -1}
    model: &model
      members: 4
      hidden: [128, 128, 128, 128]
      residual: true
      activation: silu
      variance_weighting: 0.5
      sample: state
      range_margin: 1.0
      termination: learned  # so that the task, if one is given, has no part in training
      fit:
        first_steps: 12000
        stop_early: true
        learning_rate: 3e-3
        weight_decay: [0.05]
        decoupled_decay: true
        recent_share: 0

# Without a task, the model-free ones fit a model too, for the estimate of their return.
- algorithms: [td3_bc, bc]
  tasks: [recorded]
  settings: {model: *model}

- algorithms: [mopo, mobile]
  settings:
    rollouts: {every: 250, starts: 2000, length: 5, keep: 10, real_ratio: 0.05}

- algorithms: [mopo]
  settings: {replay.n_step: 3}

- algorithms: [mobile]
  settings: {options.draws: 2}

- algorithms: [dhmbpo]
  settings:
    steps: 4000
    eval_every: 1000
    checkpoint_every: 2000
    options.penalty: 8
    replay.batch_size: 64
    learner:
      discount: 0.995
      horizon: 5
      critic_on: 4
      actor_value: target_mean
      actor_clipping.norm: 1.0
      target_rate: 0.03
      actor_rate: &falling [[1000, 1e-3], [4000, 1e-4]]
      critic_rate: *falling
    rollouts: {every: 50, starts: 48, length: 100, restart: true, keep: 5}
