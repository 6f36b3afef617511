"""One file for each protocol, which only translates, and what they share: calls and security."""
