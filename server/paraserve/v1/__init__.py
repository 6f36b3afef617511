"""Code that `make proto` generates from proto/paraserve/v1, and conversion to and from it."""
