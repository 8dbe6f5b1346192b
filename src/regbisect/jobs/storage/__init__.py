"""Results folders, and the journals in them, of every format."""
