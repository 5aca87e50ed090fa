"""The autoencoder and the regressors, and their training."""
