# Options that belong to a task. Every algorithm and preset gets them.

- tasks: [Ant-v5]
  settings:
    env.kwargs: {include_cfrc_ext_in_observation: false}

- tasks: [Humanoid-v5]
  settings:
    env.kwargs:
      include_cinert_in_observation: false
      include_cvel_in_observation: false
      include_qfrc_actuator_in_observation: false
      include_cfrc_ext_in_observation: false

- tasks: [dm_control/*]
  settings:
    env.action_repeat: 2

- tasks: [ALE/*]
  settings:
    env: {atari: true, action_repeat: 4, frame_stack: 4}
    eval_max_steps: 108000
