"""The tables and other parts below the headline."""
