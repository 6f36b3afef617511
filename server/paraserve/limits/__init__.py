"""What each call may take of the server. A call holds all of it through one `Lease`."""
