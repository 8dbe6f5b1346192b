"""The real lab, which obtains what targets need, launches them and records each launch."""
