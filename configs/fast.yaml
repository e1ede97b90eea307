# Small networks that learn in minutes on one core. Layers that match a run apply from the top down.

- settings: {precision: auto}

- algorithms: &actor_critics [dhmbpo, mbsac, ddppo, steve, mbpo, macura, sac, droq, redq, td3, ddpg]
  settings:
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
      normalise_rewards: true

- algorithms: [dhmbpo, mbsac, ddppo, steve, mbpo, macura, sac, droq, redq]
  settings:
    learner.temperature: {initial: 0.1, learning_rate: 1e-3, entropy_per_action: -0.5}

- algorithms: &model_based [dhmbpo, mbsac, ddppo, steve, mbpo, macura, pets, dyna]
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
        batch_size: 128
        # A high rate with strong decay predicts new steps best, and at half the batch.
        learning_rate: 1e-2
        weight_decay: [0.15]
        decoupled_decay: true

- algorithms: [dhmbpo, mbsac, ddppo, steve, mbpo]
  settings:
    learner: {discount: 0.995, bound_values: true}

- algorithms: [dhmbpo, mbsac, ddppo, steve]
  settings: {learner.actor_clipping.norm: 1.0}

- algorithms: &residual_models [dhmbpo, mbsac, ddppo, steve, mbpo]
  settings:
    learner.target_rate: 0.03
    model: {hidden: [128, 128, 128, 128], residual: true, activation: silu, lag: 0}

- algorithms: &value_gradients [dhmbpo, mbsac, ddppo]
  settings:
    # About one update a step in all, but more of them early, while the policy lags behind its model.
    replay: {batch_size: 64, update_every: 10, updates_per_step: [[7500, 2], [12500, 1], [50000, 0.6]]}
    learner:
      actor.activation: silu
      critic.activation: silu
      horizon: 10
      critic_on: 4
      actor_value: target_mean
      exploration: pink
      actor_rate: &falling [[10000, 1e-3], [40000, 3e-4]]
      critic_rate: *falling
    # A policy overrates itself in a model that is calmer than the task, hence the extra noise.
    model.noise_scale: 1.5

- algorithms: [dhmbpo]
  settings:
    rollouts: {every: 50, starts: 96, length: 60, restart: true, keep: 3}

- algorithms: [mbsac, ddppo]
  settings:
    learner: {trace_decay: 1.0, start: state, actor_on: first_step}

- algorithms: [ddppo]
  settings:
    model.gradient: {weight: 0.01, neighbours: 2, pool: 2000, batch_size: 32}

- algorithms: [steve]
  settings:
    # Every member imagines every row, so an update costs more than one of the three above.
    replay: {batch_size: 32, update_every: 10, updates_per_step: [[5000, 2], [10000, 0.8], [20000, 0.4]]}
    learner:
      actor.activation: silu
      critic.activation: silu
      horizon: 6
      imagined_targets: 3
      exploration: pink
      actor_rate: *falling
      critic_rate: *falling
    model: {members: 3, noise_scale: 1.5}

- algorithms: [mbpo, macura]
  settings:
    replay: {updates_per_step: 8, n_step: 3}
    learner: {actor_every: 2, exploration: pink}
    rollouts: {every: 50, starts: 1000, length: 10, keep: 4, real_ratio: 0.1}

- algorithms: [mbpo]
  settings:
    replay: {update_every: 10, updates_per_step: [[10000, 6], [15000, 3]]}
    # At 0.995, standing still is worth more than a first hop that ends in a fall.
    learner: {discount: 0.993, temperature.entropy_per_action: -0.33}
    rollouts: {length: 15, keep: 3}

# The lower of two critics is lowest in new states, and so keeps a policy out of them.
- algorithms: [mbpo]
  learners: [sac]
  settings: {learner.critics: 1}

# With no noise of its own, an actor exploits its critic. Longer windows and a slower actor curb that.
- algorithms: [mbpo]
  learners: [ddpg, td3]
  settings:
    replay.n_step: 5
    learner: {noise_scale: 0.2, actor_rate: 3e-4}

- algorithms: [macura]
  settings:
    replay.updates_per_step: 5
    rollouts: {starts: 500, cut: {quantile: 0.95, factor: 2.0}}

- algorithms: [pets]
  settings:
    steps: 10000
    eval_episodes: 2
    learner: {horizon: 20, candidates: 100, iterations: 3, particles: 2}

# In a short run on a body, sac is held back by how slowly values spread.
- tasks: &bodies
    [Ant-v*, HalfCheetah-v*, Hopper-v*, Humanoid-v*, HumanoidStandup-v*,
     Pusher-v*, Reacher-v*, Swimmer-v*, Walker2d-v*, dm_control/*]
  algorithms: [sac]
  settings:
    replay.n_step: 3
    learner: {actor_rate: 3e-3, critic_rate: 3e-3, target_rate: 0.1, temperature.entropy_per_action: -1}

- algorithms: [droq, redq]
  settings:
    replay.updates_per_step: 10
    learner: {actor_every: 5}

- tasks: *bodies
  algorithms: [droq, redq]
  settings:
    replay: {n_step: 3, update_every: 10, updates_per_step: [[7500, 10], [12500, 4]]}
    learner: {actor_every: 3, target_rate: 0.03, temperature.entropy_per_action: -1}

- tasks: [HalfCheetah-v*]
  algorithms: [droq]
  settings:
    warmup: 3000
    learner: {target_subset: 1, temperature: {initial: 1, learning_rate: 5e-4}}

- algorithms: [redq]
  settings:
    learner: {critics: 5}

- algorithms: [dqn, c51, rainbow, dyna]
  settings:
    steps: 50000
    replay: {capacity: 100000, batch_size: 64, updates_per_step: 0.5}
    learner:
      learning_rate: 1e-3
      clipping.norm: 10
      normalise_rewards: true
      target_every: 100
      epsilon: [[0, 1], [10000, 0.05]]

# At a constant rate, dqn keeps losing what it has learned on CartPole.
- algorithms: [dqn]
  settings:
    learner.learning_rate: [[0, 1e-3], [50000, 1e-4]]

- algorithms: [dyna]
  settings:
    steps: 10000
    warmup: 500
    eval_every: 1000
    replay: {batch_size: 128, updates_per_step: 2, update_every: 10, n_step: 3}
    learner: {double: true, epsilon: [[0, 0.5], [2000, 0.05]], learning_rate: [[0, 1e-3], [10000, 2e-4]]}
    model: {hidden: [64, 64, 64], lag: 0, fit.steps: 100}
    rollouts: {every: 50, starts: 500, length: 10, keep: 10, real_ratio: 0.1}

- algorithms: [c51, rainbow]
  settings:
    learner.network.atoms: {count: 51, low: -100, high: 100}

- algorithms: [rainbow]
  settings:
    replay.priorities.correction: [[0, 0.4], [50000, 1]]
    learner.epsilon: 0

- algorithms: [ppo, impala]
  settings:
    warmup: 0
    learner:
      network: {hidden: [64, 64], activation: tanh, head_scale: 0.01}
      clipping.norm: 0.5
      normalise_observations: true
      rewards: scaled

- algorithms: [ppo]
  settings: {steps: 100000, eval_every: 5000, checkpoint_every: 25000, unroll.length: 1024}

- algorithms: [impala]
  settings:
    steps: 200000
    eval_every: 10000
    checkpoint_every: 50000
    unroll: {length: 32, lag: 2}
    env.copies: 4
    learner: {learning_rate: 1e-3, entropy_weight: 0.01}

# Its velocities are clipped in about half of all steps, so one observation is not a state.
- tasks: [Walker2d-v*]
  algorithms: *value_gradients
  settings:
    model: {memory: 1, noise_scale: 1}

# At speed and in balance, a policy exploits small errors. These need less noise or a closer fit.
- tasks: [HalfCheetah-v*, Humanoid-v*]
  algorithms: *residual_models
  settings:
    learner: {exploration: gaussian, temperature.entropy_per_action: -1}

# Its episodes never end early, and a calmer, closer model gives a faster gait.
- tasks: [HalfCheetah-v*]
  algorithms: *residual_models
  settings:
    model: {noise_scale: 1, fit: {learning_rate: 3e-3, weight_decay: [0.02]}}

# A policy that turns greedy early learns to dive onto its back, and to shuffle along there.
- tasks: [HalfCheetah-v*]
  algorithms: [mbpo]
  settings:
    warmup: 3000
    model.fit.first_steps: 1500
    learner: {discount: 0.99, temperature: {initial: 1, learning_rate: 3e-4}}

- tasks: [HalfCheetah-v*, Humanoid-v*]
  algorithms: &plain_models [macura, pets]
  settings:
    model.fit: {batch_size: 256, learning_rate: 3e-3, weight_decay: [0.02]}

- tasks: [Humanoid-v*]
  algorithms: *plain_models
  settings:
    model: {hidden: [192, 192, 192], noise: constant}

# Steps are emulator frames, four to an action.
- tasks: [ALE/*]
  settings: {steps: 4000000, eval_every: 200000, eval_episodes: 3, checkpoint_every: 200000}

- tasks: [ALE/*]
  algorithms: [dqn, c51, rainbow]
  settings:
    warmup: 40000
    replay: {batch_size: 32, updates_per_step: 0.0625}
    learner: {network.hidden: [512], learning_rate: 1e-4, target_every: 250, clip_rewards: true}

- tasks: [ALE/*]
  algorithms: [dqn, c51]
  settings:
    learner.epsilon: [[0, 1], [1000000, 0.01]]

- tasks: [ALE/*]
  algorithms: [c51, rainbow]
  settings:
    learner.network.atoms: {low: -10, high: 10}

- tasks: [ALE/*]
  algorithms: [ppo, impala]
  settings:
    learner:
      network: {hidden: [512], activation: relu, head_scale: 0.01}
      learning_rate: 2.5e-4
      entropy_weight: 0.01
      normalise_observations: false
      rewards: clipped

- tasks: [ALE/*]
  algorithms: [ppo]
  settings: {learner: {epochs: 4, minibatch: 256, ratio_limit: 0.1}}

# Small tasks are solved within a few thousand steps, by smaller networks that start sooner.
- tasks: [Pendulum-v*, InvertedPendulum-v*, InvertedDoublePendulum-v*]
  algorithms: *actor_critics
  settings: {steps: 10000, warmup: 200, eval_every: 1000}

- tasks: [Pendulum-v*]
  algorithms: *actor_critics
  settings:
    steps: 2000
    eval_every: 200
    learner:
      actor.hidden: [64, 64]
      critic.hidden: [64, 64]
      discount: 0.98
      actor_rate: 3e-3
      critic_rate: 3e-3
      target_rate: 0.02
      policy_averaging: 0.05

- tasks: [Pendulum-v*]
  algorithms: [pets]
  settings: {steps: 2000, warmup: 200, eval_every: 1000, eval_episodes: 5, learner.particles: 1}

- tasks: [Pendulum-v*]
  algorithms: *model_based
  settings:
    model: {hidden: [64, 64, 64], fit_every: 100, lag: 50}
    model.fit: {steps: 100, first_steps: 400, batch_size: 256, learning_rate: 2e-3, weight_decay: [0.01]}

- tasks: [Pendulum-v*]
  algorithms: [dhmbpo, mbsac, ddppo, steve]
  settings:
    replay: {updates_per_step: 3, update_every: 1}
    learner: {target_rate: 0.05, exploration: gaussian}

- tasks: [Pendulum-v*]
  algorithms: [mbpo]
  settings: {replay: {updates_per_step: 8, update_every: 1}}

- tasks: [Pendulum-v*]
  algorithms: [sac]
  settings: {replay.updates_per_step: 5}

- tasks: [Pendulum-v*]
  algorithms: [td3, ddpg]
  settings: {steps: 6000, eval_every: 500, learner.noise_scale: 0.2}
