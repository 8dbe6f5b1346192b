"""What a job will do, worked out and checked before anything is launched."""
