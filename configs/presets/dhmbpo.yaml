# Value gradients from the states of long imagined rollouts.
# What is not set here has its default from docs/settings.md. See docs/algorithms/dhmbpo.md.

fast:
  precision: auto
  steps: 50000
  warmup: 1000
  replay:
    batch_size: 64
    update_every: 10
    # About one a step in all, but more of them early, while the policy lags behind its model.
    updates_per_step: [[7500, 2], [12500, 1], [50000, 0.6]]
  learner:
    actor: {hidden: [128, 128], activation: silu, head_scale: 0.01}
    critic: {hidden: [128, 128], activation: silu, head_scale: 0.01, layer_norm: true}
    actor_rate: [[10000, 1e-3], [40000, 3e-4]]
    critic_rate: [[10000, 1e-3], [40000, 3e-4]]
    target_rate: 0.03
    # The actor chases each new fit's errors. Once it improves slowly, a long average is steadier.
    policy_averaging: [[7500, 0.01], [12500, 0.0007]]
    normalise_observations: true
    normalise_rewards: true
    temperature: {initial: 0.1, learning_rate: 1e-3, entropy_per_action: [[10000, -0.5], [30000, -1]]}
    discount: auto
    exploration: auto
    bound_values: true
    centre_values: true
    actor_clipping: {norm: 1.0}
    horizon: 10
    critic_on: 4
    actor_value: target_mean
    start: state
    trace_decay: 1
    actor_on: first_step
  model:
    members: 4
    hidden: [128, 128, 128, 128]
    activation: silu
    noise: input
    variance_weighting: 0.5
    sample: state
    range_margin: 1.0
    respect_limits: true
    fit_every: 200
    fit:
      kind: budget
      steps: [[7500, 400], [20000, 150]]
      first_steps: 800
      batch_size: 128
      # A high rate with strong decay predicts new steps best, and at half the batch.
      learning_rate: 0.01
      weight_decay: [0.5]
      decay_rows: 2000
      rate_rows: 8000
      decoupled_decay: true
      rare_share: 0.0625
    residual: true
    memory: auto
    noise_scale: auto
  rollouts:
    every: 50
    starts: 96
    length: 60
    restart: true
    keep: 3
    # Every start comes from a long rollout, of which only the state is used.
    real_ratio: 0
  curiosity: {weight: 0.1}

  exceptions:
    # It is solved within a few thousand steps, by smaller networks that start sooner.
    - tasks: [Pendulum-v*]
      settings:
        steps: 2000
        warmup: 200
        eval_every: 200
        replay: {updates_per_step: 3, update_every: 1}
        learner:
          actor.hidden: [64, 64]
          critic.hidden: [64, 64]
          discount: 0.98
          actor_rate: 3e-3
          critic_rate: 3e-3
          target_rate: 0.05
          policy_averaging: 0.05
          centre_values: false
          temperature.entropy_per_action: -0.5
        model:
          hidden: [64, 64, 64]
          noise_scale: 1.5
          fit_every: 100
          fit:
            steps: 100
            first_steps: 400
            batch_size: 256
            learning_rate: 2e-3
            weight_decay: [0.01]

# From 4kubo/erl_lib, which has one configuration for every task.
paper:
  steps: 300000
  warmup: 5000
  eval_every: 5000
  eval_episodes: 10
  checkpoint_every: 25000
  learner:
    discount: 0.995
    actor: {hidden: [256, 256, 256], activation: silu}
    critic: {hidden: [256, 256, 256], activation: silu, layer_norm: true, head_scale: 0}
    critics: 5
    temperature: {initial: 0.1}
    normalise_observations: true
    bound_values: true
    horizon: 5
    critic_on: first_step
    actor_value: online_mean
    start: state
    trace_decay: 1
    actor_on: first_step
  model:
    members: 8
    hidden: [256, 256, 256]
    noise: constant
    sample: state
    fit_every: 1000
    fit:
      kind: holdout
      batch_size: 2048
      weight_decay: [2.5e-4, 5e-4, 7.5e-4, 1e-3]
      decoupled_decay: true
  rollouts:
    every: 20
    starts: 256
    length: 20
    keep: 10
    real_ratio: 0
