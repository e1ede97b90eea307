"""World models apart from training: fitting them to data, and finding where they are wrong."""
