format: 1
algorithm: sac
preset: fast
seed: 2
steps: 50000
warmup: 1000
eval_every: 10000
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
  id: shimmy:dm_control/walker-walk-v0
  kwargs: {}
  wrappers: []
  action_repeat: 2
  atari: false
  frame_stack: 1
  image: null
  action_bounds: null
  copies: 1
  subprocesses: false
  single_instance: false
learner:
  kind: sac
  discount: 0.99
  actor:
    hidden: [128, 128]
    activation: hardswish
    layer_norm: false
    residual: false
    head_scale: 0.01
  critic:
    hidden: [128, 128]
    activation: hardswish
    layer_norm: true
    residual: false
    head_scale: 0.01
  critics: 2
  actor_rate: 0.003
  critic_rate: 0.003
  actor_clipping:
    norm: null
    value: null
  critic_clipping:
    norm: null
    value: null
  target_rate: 0.1
  policy_averaging: 0.01
  normalise_observations: true
  normalise_rewards: true
  bound_values: false
  centre_values: false
  temperature:
    initial: 0.1
    learning_rate: 0.001
    entropy_per_action: -1.0
  exploration: gaussian
  actor_every: 1
  target_subset: null
  actor_value: min
  dropout: 0.0
replay:
  capacity: 1000000
  batch_size: 128
  n_step: 3
  updates_per_step: 1.0
  update_every: 1
  priorities: null
unroll: null
model: null
rollouts: null
curiosity: null
offline: null
options: null
initial:
  model: null
  freeze: false
  data: null
  policy: null
