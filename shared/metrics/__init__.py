"""The measures that training reports as well as the benchmarks."""
