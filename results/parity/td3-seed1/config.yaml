format: 1
algorithm: td3
preset: paper
seed: 1
steps: 50000
warmup: 1000
eval_every: 10000
eval_episodes: 5
eval_max_steps: 10000
checkpoint_every: 25000
keep_checkpoints: 3
device: cpu
threads: 1
compile: 'on'
wandb: 'off'
tensorboard: false
video_every: null
sync: null
sync_with: null
sync_timeout: 300.0
env:
  id: HalfCheetah-v5
  kwargs: {}
  wrappers: []
  action_repeat: 1
  atari: false
  frame_stack: 1
  action_bounds: null
  copies: 1
  subprocesses: false
  single_instance: false
learner:
  kind: td3
  discount: 0.99
  actor:
    hidden: [128, 128]
    activation: relu
    layer_norm: false
    head_scale: 1.0
  critic:
    hidden: [128, 128]
    activation: relu
    layer_norm: false
    head_scale: 1.0
  critics: 2
  actor_rate: 0.001
  critic_rate: 0.001
  actor_clipping:
    norm: null
    value: null
  critic_clipping:
    norm: null
    value: null
  target_rate: 0.005
  policy_averaging: 1.0
  normalise_observations: false
  bound_values: false
  exploration: gaussian
  noise_scale: 0.1
  ou_theta: 0.15
  target_noise: 0.2
  target_noise_limit: 0.5
  actor_every: 2
replay:
  capacity: 1000000
  batch_size: 128
  n_step: 1
  updates_per_step: 0.5
  priorities: null
unroll: null
model: null
rollouts: null
initial:
  model: null
  freeze: false
  data: null
