"""Passes that only GPUs need."""
