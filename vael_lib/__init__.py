"""VAEL: a variational autoencoder with a ProbLog program in its latent space."""
