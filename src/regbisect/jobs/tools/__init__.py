"""The commands that make no results folder."""
