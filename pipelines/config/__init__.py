"""What a run is asked to do: the schema, the presets, and how they combine."""
