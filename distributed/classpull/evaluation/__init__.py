"""Held-out protocols, their metrics, and the reports."""
