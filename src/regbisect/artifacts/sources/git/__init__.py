"""Commits as targets: read from the user's repository, built in our own copy."""
