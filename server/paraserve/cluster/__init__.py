"""A server in several processes: workers that share a port, an engine a device, a supervisor."""
