"""Phase 1: a BigBiGAN whose latent space also holds a classifier."""
