"""Adaptation sweeps: tasks, records, and the tables that are built from them."""
