format: 1
algorithm: rainbow
preset: fast
seed: 2
steps: 50000
warmup: 1000
eval_every: 2500
eval_episodes: 5
eval_max_steps: 10000
checkpoint_every: 5000
keep_checkpoints: 3
device: cpu
threads: 1
compile: 'on'
precision: float32
wandb: 'off'
tensorboard: false
video_every: null
sync: null
sync_with: null
sync_timeout: 300.0
env:
  id: CartPole-v1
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
  kind: dqn
  discount: 0.99
  network:
    hidden: [128, 128]
    dueling: true
    noisy: true
    atoms:
      count: 51
      low: -100.0
      high: 100.0
  double: true
  epsilon: 0.0
  learning_rate: 0.001
  adam_epsilon: 1.0e-08
  clipping:
    norm: 10.0
    value: null
  target_every: 100
  clip_rewards: false
  normalise_rewards: true
replay:
  capacity: 100000
  batch_size: 64
  n_step: 3
  updates_per_step: 0.5
  update_every: 1
  priorities:
    exponent: 0.5
    correction: [[0, 0.4], [50000, 1.0]]
unroll: null
model: null
rollouts: null
offline: null
options: null
initial:
  model: null
  freeze: false
  data: null
  policy: null
