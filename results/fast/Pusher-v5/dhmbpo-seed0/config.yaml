format: 1
algorithm: dhmbpo
preset: fast
seed: 0
steps: 25000
warmup: 1000
eval_every: 5000
eval_episodes: 20
eval_max_steps: 10000
checkpoint_every: 5000
keep_checkpoints: 3
device: cpu
threads: 1
compile: 'on'
precision: bfloat16
wandb: 'off'
tensorboard: false
video_every: null
sync: null
sync_timeout: 300.0
env:
  id: Pusher-v5
  kwargs: {}
  wrappers: []
  action_repeat: 1
  atari: false
  frame_stack: 1
  image: null
  action_bounds: null
  copies: 1
  subprocesses: false
  single_instance: false
learner:
  kind: value_gradient
  discount: 0.98
  actor:
    hidden: [128, 128]
    activation: silu
    layer_norm: false
    residual: false
    head_scale: 0.01
  critic:
    hidden: [128, 128]
    activation: silu
    layer_norm: true
    residual: false
    head_scale: 0.01
  critics: 2
  actor_rate: [[10000, 0.001], [40000, 0.0003]]
  critic_rate: [[10000, 0.001], [40000, 0.0003]]
  actor_clipping:
    norm: 1.0
    value: null
  critic_clipping:
    norm: null
    value: null
  target_rate: 0.03
  policy_averaging: [[7500, 0.01], [12500, 0.0007]]
  normalise_observations: true
  normalise_rewards: true
  bound_values: true
  centre_values: true
  temperature:
    initial: 0.1
    learning_rate: 0.001
    entropy_per_action: [[10000, -0.5], [30000, -1.0]]
  exploration: pink
  horizon: 10.0
  start: state
  trace_decay: 1.0
  critic_on: 4
  actor_on: first_step
  actor_value: target_mean
replay:
  capacity: 1000000
  batch_size: 64
  n_step: 1
  updates_per_step: [[7500, 2.0], [12500, 1.0], [50000, 0.6]]
  update_every: 10
  priorities: null
unroll: null
model:
  kind: mlp
  members: 4
  memory: 0
  action_memory: true
  predict: change
  standardise_targets: true
  variance_weighting: 0.5
  sample: state
  noise_scale: 1
  range_margin: 1.0
  respect_limits: true
  termination: auto
  reward: learned
  fit_every: 200
  fit:
    kind: budget
    batch_size: 128
    optimiser: adam
    learning_rate: 0.01
    weight_decay: [0.5]
    decoupled_decay: true
    decay_rows: 2000
    rate_rows: 8000
    steps: [[7500, 400.0], [20000, 150.0]]
    first_steps: 800
    stop_early: false
    recent_share: 0.125
    rare_share: 0.0625
  gradient: null
  hidden: [128, 128, 128, 128]
  activation: silu
  residual: true
  linear: false
  noise: input
rollouts:
  rule: null
  every: 50
  starts: 96
  length: 60.0
  restart: true
  keep: 3
  real_ratio: 0.0
  cut: null
curiosity:
  weight: 0.1
offline: null
options: null
initial:
  model: null
  freeze: false
  data: null
  policy: null
