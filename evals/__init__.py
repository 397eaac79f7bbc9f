"""Benchmarks, metrics and tables."""
