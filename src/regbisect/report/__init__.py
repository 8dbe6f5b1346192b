"""From findings to text, pictures and files."""
