"""Typed batches and replay."""
