"""The loops that turn parts into a training process."""
