"""The model that a job runs: the user's, a file, a download, or one made up on the spot."""
