"""A run and its files: config, folder, checkpoints, logs and remote copies."""
