"""Turns the findings of a job into text, pictures and files."""
