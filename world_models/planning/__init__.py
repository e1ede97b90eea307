"""Acting by searching for action sequences in a world model (PETS, Chua et al. 2018)."""
