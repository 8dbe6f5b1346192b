"""What a launch needs on disk: programs, images and models, and the cache that keeps them."""
