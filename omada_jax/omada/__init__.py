"""The first two phases of OMADA: a generator, and attacks in its latent space."""
