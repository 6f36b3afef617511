"""What the protocols on the HTTP port share, and the page."""
