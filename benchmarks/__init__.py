"""Speed and memory on real mounts, as ratios within one run: `python -m benchmarks`."""
