"""The steps that look for what helps, and check it."""
