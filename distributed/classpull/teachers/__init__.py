"""Classifiers that suit few labels, and the training set that their guesses make for the networks."""
