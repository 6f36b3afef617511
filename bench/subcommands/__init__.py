"""The benchmarks that an entry point runs by name, as in `bench/soak.py hostile`."""
