format: 1
algorithm: dhmbpo
preset: fast
seed: 0
steps: 40
warmup: 0
eval_every: 20
eval_episodes: 1
eval_max_steps: 20
checkpoint_every: 20
keep_checkpoints: 1
device: cpu
threads: 1
compile: 'off'
precision: float32
wandb: 'off'
tensorboard: false
video_every: null
sync: null
sync_with: null
sync_timeout: 300.0
env:
  id: recorded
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
    hidden: [4]
    activation: silu
    layer_norm: false
    residual: false
    head_scale: 0.01
  critic:
    hidden: [4]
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
  horizon: 2.0
  start: state
  trace_decay: 1.0
  critic_on: 2
  actor_on: first_step
  actor_value: target_mean
replay:
  capacity: 100000000
  batch_size: 8
  n_step: 1
  updates_per_step: 1.0
  update_every: 1
  priorities: null
unroll: null
model:
  kind: mlp
  members: 2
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
    batch_size: 8
    learning_rate: 0.003
    weight_decay: [0.05]
    decoupled_decay: true
    steps: 3.0
    first_steps: 5
    most_passes: 64.0
    recent_share: 0.0
    recent_rows: 2000
  gradient: null
  hidden: [4]
  activation: silu
  residual: true
  noise: input
rollouts:
  rule: null
  every: 50
  starts: 4
  length: 2.0
  restart: true
  keep: 5
  real_ratio: 0.0
  cut: null
offline:
  data: [format-1-memory]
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
  penalty: 15.0
initial:
  model: null
  freeze: false
  data: null
  policy: null
