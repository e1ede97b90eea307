"""Where a world model is wrong. Every figure is JSON, with null for what cannot be measured."""
