"""What to label, which labels to doubt, which rows to trust, and which columns matter."""
