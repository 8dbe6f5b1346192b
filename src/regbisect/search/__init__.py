"""What to measure next. It sees only a `Lab` and an `Axis`, so a simulation drives all of it."""
