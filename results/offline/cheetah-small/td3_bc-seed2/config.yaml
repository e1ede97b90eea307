format: 1
algorithm: td3_bc
preset: fast
seed: 2
steps: 30000
warmup: 0
eval_every: 30000
eval_episodes: 10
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
  kind: td3_bc
  discount: 0.99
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
  actor_rate: 0.001
  critic_rate: 0.001
  actor_clipping:
    norm: null
    value: null
  critic_clipping:
    norm: null
    value: null
  target_rate: 0.01
  policy_averaging: 0.01
  normalise_observations: true
  normalise_rewards: true
  bound_values: false
  exploration: gaussian
  noise_scale: 0.1
  ou_theta: 0.15
  target_noise: 0.2
  target_noise_limit: 0.5
  actor_every: 2
  value_weight: 2.5
replay:
  capacity: 100000000
  batch_size: 128
  n_step: 1
  updates_per_step: 1.0
  update_every: 1
  priorities: null
unroll: null
model: null
rollouts: null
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
options: null
initial:
  model: null
  freeze: false
  data: null
  policy: null
