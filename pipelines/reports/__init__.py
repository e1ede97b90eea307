"""Comparing runs: statistics, tables and plots."""
