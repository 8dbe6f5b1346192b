"""What may leave this machine, and the files that go with a report."""
