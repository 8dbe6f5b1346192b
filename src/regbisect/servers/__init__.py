"""Each server's profile and protocol."""
