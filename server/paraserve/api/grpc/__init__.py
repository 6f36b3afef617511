"""The services on the gRPC port: ours, Riva's, health and reflection."""
