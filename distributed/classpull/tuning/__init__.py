"""Searching for better settings with Ray Tune."""
