"""Speed benchmarks. Each module has `measure(options)` and reports ratios from one run."""
