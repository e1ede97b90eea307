"""Making, adapting, stepping and restoring environments."""
