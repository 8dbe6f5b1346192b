"""One launch (start, replay, sample, stop) as one immutable record."""
