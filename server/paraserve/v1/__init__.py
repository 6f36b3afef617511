"""Code generated from proto/paraserve/v1 by `make proto`."""
