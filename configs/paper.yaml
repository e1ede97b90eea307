# Published settings. Each algorithm's page under docs/algorithms/ names the source and what differs.
# Layers that match a run apply from the top down. Entropy targets are per action dimension.

- settings:
    steps: 300000
    warmup: 5000
    eval_every: 5000
    eval_episodes: 10
    checkpoint_every: 25000

- algorithms: [sac, ddpg, td3, ppo]
  settings:
    steps: 1000000

- algorithms: [ddpg]
  settings:
    warmup: 25000
    replay.batch_size: 64
    learner:
      actor.hidden: [400, 300]
      critic.hidden: [400, 300]
      actor_rate: 1e-4
      critic_rate: 1e-3
      target_rate: 0.001
      exploration: ou
      noise_scale: 0.2

# The ensemble of MBPO (jannerm/mbpo), which the methods after it kept.
- algorithms: [mbpo, macura, mbsac, steve, ddppo]
  settings:
    model:
      standardise_targets: false
      fit: {kind: holdout, elites: 5, weight_decay: [2.5e-5, 5e-5, 7.5e-5, 7.5e-5, 1e-4]}

- algorithms: [mbpo, mbsac, steve, ddppo]
  tasks: [Pendulum-v*]
  settings:
    steps: 30000
    warmup: 1000
    eval_every: 1000
    replay: {capacity: 100000, batch_size: 128}
    learner:
      actor.hidden: [128, 128]
      critic.hidden: [128, 128]
      actor_rate: 1e-3
      critic_rate: 1e-3
      temperature: {initial: 0.2, learning_rate: 0}
    model: {members: 5, hidden: [100, 100, 100, 100], fit_every: 100, fit: {elites: 3, batch_size: 64}}

# MBPO. Its schedules count from the end of the warm-up, and ours from the first step.
- algorithms: [mbpo]
  settings:
    replay.updates_per_step: 20
    rollouts: {}

- algorithms: [mbpo]
  tasks: [InvertedPendulum-v*, InvertedDoublePendulum-v*]
  settings:
    steps: 20000
    warmup: 500
    eval_every: 250
    rollouts.keep: 1

- algorithms: [mbpo]
  tasks: [InvertedPendulum-v*]
  settings:
    replay.updates_per_step: 10
    learner.temperature.entropy_per_action: -0.05

- algorithms: [mbpo]
  tasks: [InvertedDoublePendulum-v*]
  settings:
    learner.temperature.entropy_per_action: -0.5

- algorithms: [mbpo]
  tasks: [Hopper-v*]
  settings:
    steps: 125000
    rollouts.length: [[25000, 1], [155000, 15]]
    learner.temperature.entropy_per_action: -0.333333

- algorithms: [mbpo]
  tasks: [Walker2d-v*, HalfCheetah-v*, Ant-v*]
  settings:
    learner.temperature.entropy_per_action: -0.5

- algorithms: [mbpo]
  tasks: [HalfCheetah-v*]
  settings:
    steps: 400000
    replay.updates_per_step: 40

- algorithms: [mbpo]
  tasks: [Ant-v*]
  settings:
    rollouts.length: [[25000, 1], [105000, 25]]

- algorithms: [mbpo]
  tasks: [Humanoid-v*]
  settings:
    steps: 250000
    model: {hidden: [400, 400, 400, 400], fit_every: 1000}
    rollouts: {every: 1000, keep: 5, length: [[25000, 1], [305000, 25]]}
    learner.temperature.entropy_per_action: -0.117647

- algorithms: [mbpo]
  tasks: [Pendulum-v*]
  settings:
    replay.updates_per_step: 0.1
    rollouts: {every: 100, starts: 10000}

# MBSAC and STEVE-SAC (opendilab/DI-engine). Updates per step are ⌊U / H⌋.
- algorithms: [mbsac, steve]
  settings:
    warmup: 10000
    steps: 100000
    replay.updates_per_step: [[29999, 20], [30000, 10], [39999, 10], [40000, 6]]
    learner:
      horizon: [[20000, 1], [40000, 3]]
      temperature: {initial: 0.2, learning_rate: 0}
      actor_clipping.norm: 100
      critic_clipping.norm: 100
    model: {sample: none, fit: {share: 0.1, bootstrap: false}}

- algorithms: [mbsac, steve]
  tasks: [Hopper-v*]
  settings:
    replay.batch_size: 256

- algorithms: [mbsac, steve]
  tasks: [HalfCheetah-v*]
  settings:
    replay.updates_per_step: [[29999, 40], [30000, 20], [39999, 20], [40000, 13]]

- algorithms: [mbsac, steve]
  tasks: [Walker2d-v*]
  settings:
    steps: 300000
    replay:
      batch_size: 512
      updates_per_step: [[64999, 2.5], [65000, 1.25], [99999, 1.25], [100000, 0.75]]
    learner.horizon: [[30000, 1], [100000, 3]]
    model.fit.batch_size: 512

# DDPPO (paperddppo/ddppo), and DI-engine's for Pendulum.
- algorithms: [ddppo]
  settings:
    replay.updates_per_step: 5
    learner:
      horizon: 3
      start: state
      trace_decay: 1
      critic_on: first_step
      actor_on: first_step
      actor_value: online_min
      temperature: {initial: 0.2, learning_rate: 0}
      actor_clipping.value: 5
      critic_clipping.value: 100
    model:
      fit.bootstrap: false
      gradient: {weight: 1.428571, standardise_distances: false}

- algorithms: [ddppo]
  tasks: [Ant-v*]
  settings:
    steps: 150000
    replay.updates_per_step: 10
    learner.temperature: {initial: 1, learning_rate: 3e-4}
    model.gradient.weight: 0.0142857

- algorithms: [mbsac, steve, ddppo]
  tasks: [Pendulum-v*]
  settings:
    steps: 30000
    warmup: 1000
    replay.updates_per_step: 0.1
    learner.horizon: 3

- algorithms: [ddppo]
  tasks: [Pendulum-v*]
  settings:
    learner:
      start: transition
      trace_decay: 0.8
      critic_on: every_step
      actor_on: every_step
      actor_value: target_min
      actor_clipping: {value: null, norm: 100}
      critic_clipping: {value: null, norm: 100}
    model: {sample: none, gradient: {neighbours: 3, pool: 1000, batch_size: 64}}

# MACURA (Data-Science-in-Mechanical-Engineering/macura). Except on HalfCheetah, its targets move by
# 0.005 at every fourth update. Ours move a quarter as far at every update.
- algorithms: [macura]
  settings:
    replay.updates_per_step: 20
    learner: {actor.hidden: [1024, 1024], critic.hidden: [1024, 1024], target_rate: 0.00125}
    model.fit: {elites: null, learning_rate: 3e-4, weight_decay: [5e-5], patience: 10}
    rollouts: {length: 10, cut: {}}

- algorithms: [macura]
  tasks: [Hopper-v*]
  settings:
    steps: 150000
    replay: {updates_per_step: 30, batch_size: 256}
    learner: {actor_rate: 3e-4, critic_rate: 3e-4, temperature.entropy_per_action: 0}
    rollouts.cut: {factor: 30, quantile: 0.9}
    model.fit.patience: 5

- algorithms: [macura]
  tasks: [Walker2d-v*]
  settings:
    steps: 200000
    replay: {updates_per_step: 30, batch_size: 512}
    learner: {actor_rate: 7e-5, critic_rate: 7e-5}
    learner.temperature: {learning_rate: 7e-5, entropy_per_action: -0.166667}
    rollouts: {keep: 12, cut: {factor: 0.3, quantile: 0.95}}
    model.hidden: [400, 400, 400, 400]

- algorithms: [macura]
  tasks: [HalfCheetah-v*]
  settings:
    steps: 400000
    replay: {updates_per_step: 10, batch_size: 256}
    learner: {actor_rate: 3e-4, critic_rate: 3e-4, temperature.entropy_per_action: -0.666667}
    rollouts.cut: {factor: 2, quantile: 0.95}
    rollouts.starts: 50000
    learner.target_rate: 0.005
    model.fit.patience: 5

- algorithms: [macura]
  tasks: [Ant-v*]
  settings:
    replay: {updates_per_step: 20, batch_size: 512}
    learner: {actor_rate: 1e-4, critic_rate: 1e-4}
    learner.temperature: {learning_rate: 1e-4, entropy_per_action: -0.125}
    rollouts.cut: {factor: 5, quantile: 0.95}

- algorithms: [macura]
  tasks: [Humanoid-v*]
  settings:
    replay: {updates_per_step: 20, batch_size: 512}
    learner: {actor_rate: 1e-4, critic_rate: 1e-4}
    learner.temperature: {learning_rate: 1e-4, entropy_per_action: -0.588235}
    rollouts: {keep: 20, cut: {factor: 5, quantile: 0.95}}
    model.hidden: [400, 400, 400, 400]
    learner.actor.hidden: [2048, 2048]
    learner.critic.hidden: [2048, 2048]

# DHMBPO (4kubo/erl_lib): one configuration for every task.
- algorithms: [dhmbpo]
  settings:
    learner:
      discount: 0.995
      actor: {hidden: [256, 256, 256], activation: silu}
      critic: {hidden: [256, 256, 256], activation: silu, layer_norm: true, head_scale: 0}
      critics: 5
      temperature.initial: 0.1
      normalise_observations: true
      bound_values: true
      horizon: 5
      critic_on: first_step
      actor_value: online_mean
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
    rollouts: {every: 20, starts: 256, length: 20, keep: 10}

# TD3 as in CleanRL. REDQ (watchernyu/REDQ) and DroQ take MBPO's entropy targets.
- algorithms: [td3]
  settings: {warmup: 25000}

- algorithms: [redq, droq]
  settings:
    replay.updates_per_step: 20
    learner: {actor_every: 20, temperature.entropy_per_action: -0.5}

- algorithms: [redq]
  settings:
    learner: {critics: 10}

- algorithms: [redq, droq]
  tasks: [Hopper-v*]
  settings: {steps: 125000, learner.temperature.entropy_per_action: -0.333333}

- algorithms: [redq, droq]
  tasks: [Walker2d-v*, HalfCheetah-v*, Ant-v*]
  settings: {steps: 300000}

- algorithms: [redq, droq]
  tasks: [Humanoid-v*]
  settings: {learner.temperature.entropy_per_action: -0.117647}

- {algorithms: [droq], tasks: [Hopper-v*], settings: {learner.dropout: 0.0001}}
- {algorithms: [droq], tasks: [Walker2d-v*], settings: {learner.dropout: 0.005}}
- {algorithms: [droq], tasks: [Humanoid-v*], settings: {learner.dropout: 0.1}}

# The DQN family and PPO as in CleanRL, and IMPALA as in Acme. On Atari our steps are frames.
- algorithms: [dqn, c51, rainbow, dyna]
  settings:
    steps: 500000
    warmup: 10000
    replay: {capacity: 10000, batch_size: 128, updates_per_step: 0.1}
    learner: {target_every: 50, epsilon: [[0, 1], [250000, 0.05]]}

- algorithms: [c51, rainbow]
  settings:
    learner.network.atoms: {count: 101, low: -100, high: 100}

- algorithms: [ppo, impala]
  settings:
    warmup: 0
    learner.network: {hidden: [64, 64], activation: tanh, head_scale: 0.01}

- algorithms: [ppo]
  settings:
    learner:
      learning_rate: [[0, 3e-4], [1000000, 0]]
      clipping.norm: 0.5
      value_limit: 0.2
      normalise_observations: true
      rewards: scaled

- algorithms: [ppo]
  tasks: [CartPole-v*, Acrobot-v*, MountainCar-v*, ALE/*]
  settings:
    steps: 500000
    env.copies: 4
    unroll.length: 128
    learner:
      learning_rate: [[0, 2.5e-4], [500000, 0]]
      epochs: 4
      minibatch: 128
      entropy_weight: 0.01
      normalise_observations: false
      rewards: raw

- algorithms: [impala]
  settings:
    steps: 1000000
    env.copies: 32
    unroll: {length: 20, lag: 1}
    learner: {learning_rate: 2e-4, clipping.norm: 40, entropy_weight: 0.01}

- tasks: [ALE/*]
  settings: {steps: 40000000, eval_every: 1000000, checkpoint_every: 1000000}

- algorithms: [dqn, c51, rainbow]
  tasks: [ALE/*]
  settings:
    warmup: 320000
    replay: {capacity: 1000000, batch_size: 32, updates_per_step: 0.0625}
    learner:
      network.hidden: [512]
      learning_rate: 1e-4
      target_every: 250
      epsilon: [[0, 1], [4000000, 0.01]]
      clip_rewards: true

- algorithms: [c51, rainbow]
  tasks: [ALE/*]
  settings:
    learner.network.atoms: {count: 51, low: -10, high: 10}

- algorithms: [rainbow]
  settings:
    replay.priorities.correction: [[0, 0.4], [500000, 1]]
    learner.epsilon: 0

- algorithms: [rainbow]
  tasks: [ALE/*]
  settings:
    replay.priorities.correction: [[0, 0.4], [40000000, 1]]
    learner: {learning_rate: 6.25e-5, adam_epsilon: 1.5e-4, target_every: 2000}

- algorithms: [ppo, impala]
  tasks: [ALE/*]
  settings:
    learner: {network: {hidden: [512], activation: relu, head_scale: 0.01}, rewards: clipped}

- algorithms: [ppo]
  tasks: [ALE/*]
  settings: {learner.learning_rate: [[0, 2.5e-4], [40000000, 0]]}

# PETS as in MBRL-Lib, which scores its members on the training rows and has no holdout.
- algorithms: [pets]
  settings:
    warmup: 1000
    model:
      standardise_targets: false
      fit:
        kind: holdout
        share: 0.01
        elites: 5
        batch_size: 32
        learning_rate: 2e-4
        weight_decay: [3e-5]
        max_epochs: 25

- algorithms: [pets]
  tasks: [InvertedPendulum-v*]
  settings:
    steps: 20000
    learner: {horizon: 45, candidates: 480, elite_share: 0.078, momentum: 0.134}
    model.fit: {share: 0.2, batch_size: 256, learning_rate: 1.43e-3, weight_decay: [3.3e-5], max_epochs: 31}

- {algorithms: [pets], tasks: [Hopper-v*], settings: {steps: 125000}}

- algorithms: [pets]
  tasks: [HalfCheetah-v*]
  settings:
    learner: {candidates: 400, elite_share: 0.16, momentum: 0.12}
    model: {fit_every: 1000, fit: {learning_rate: 2.8e-4, weight_decay: [1e-4], max_epochs: 12}}
