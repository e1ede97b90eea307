site_name: mbrl-kit
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [tables.css]
exclude_docs: |
  reference.py
  tables.py
  tuned-seeds.yaml
  __pycache__
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
markdown_extensions: [tables, fenced_code]
nav:
  - Tutorial: index.md
  - Jobs:
      - Train: training.md
      - Resume, sync and log: runs.md
      - Your own things: extending.md
      - Your own MuJoCo robot: own-robot.md
      - Fit and use a model: models.md
      - Model a real machine: identification.md
      - Your own logs: logs.md
      - Learn offline: offline.md
      - From the model to the robot: robots.md
      - Diagnose a model: diagnosing.md
      - Run experiments: experiments.md
      - Compare: comparing.md
  - Algorithms:
      - Notation: algorithms/notation.md
      - DHMBPO: algorithms/dhmbpo.md
      - MBSAC: algorithms/mbsac.md
      - DDPPO: algorithms/ddppo.md
      - STEVE: algorithms/steve.md
      - MBPO: algorithms/mbpo.md
      - MACURA: algorithms/macura.md
      - Dyna: algorithms/dyna.md
      - PETS: algorithms/pets.md
      - TD-MPC2: algorithms/tdmpc2.md
      - SAC, DroQ and REDQ: algorithms/sac.md
      - DDPG and TD3: algorithms/ddpg.md
      - DQN, C51 and Rainbow: algorithms/dqn.md
      - PPO: algorithms/ppo.md
      - IMPALA: algorithms/impala.md
      - The world model: algorithms/world-model.md
      - Curiosity and rare rewards: algorithms/exploration.md
  - Reference:
      - Results: results.md
      - Performance: performance.md
      - Settings: settings.md
      - Python API: api.md
      - Architecture: architecture.md
      - The native engine: engine.md
