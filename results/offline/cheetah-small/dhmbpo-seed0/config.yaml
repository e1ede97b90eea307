format: 1
algorithm: dhmbpo
preset: fast
seed: 0
steps: 4000
warmup: 0
eval_every: 10000
eval_episodes: 10
eval_max_steps: 10000
checkpoint_every: 2000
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
  id: HalfCheetah-v5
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
  discount: 0.995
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
  actor_rate: [[1000, 0.001], [4000, 0.0001]]
  critic_rate: [[1000, 0.001], [4000, 0.0001]]
  actor_clipping:
    norm: 1.0
    value: null
  critic_clipping:
    norm: null
    value: null
  target_rate: 0.03
  policy_averaging: 0.01
  normalise_observations: true
  normalise_rewards: true
  bound_values: true
  temperature:
    initial: 0.1
    learning_rate: 0.001
    entropy_per_action: -1.0
  exploration: gaussian
  horizon: 5.0
  start: state
  trace_decay: 1.0
  critic_on: 4
  actor_on: first_step
  actor_value: target_mean
replay:
  capacity: 100000000
  batch_size: 64
  n_step: 1
  updates_per_step: 1.0
  update_every: 1
  priorities: null
unroll: null
model:
  kind: mlp
  members: 4
  memory: 0
  predict: change
  standardise_targets: true
  variance_weighting: 0.5
  huber: null
  sample: state
  noise_scale: 1.0
  range_margin: 1.0
  respect_limits: false
  termination: learned
  reward: learned
  fit_every: 250
  lag: 0
  fit:
    kind: budget
    batch_size: 256
    learning_rate: 0.003
    weight_decay: [0.05]
    decoupled_decay: true
    steps: 200.0
    first_steps: 12000
    most_passes: null
    stop_early: true
    recent_share: 0.0
    recent_rows: 2000
  gradient: null
  hidden: [128, 128, 128, 128]
  activation: silu
  residual: true
  noise: input
rollouts:
  rule: null
  every: 50
  starts: 48
  length: 100.0
  restart: true
  keep: 5
  real_ratio: 0.0
  cut: null
offline:
  data: [data/cheetah-small.npz]
  columns:
    obs: null
    action: null
    reward: null
    next_obs: null
    terminated: null
    truncated: null
    episode: null
    time: null
  action_bounds: null
options:
  penalty: 8.0
initial:
  model: null
  freeze: false
  data: null
  policy: null
