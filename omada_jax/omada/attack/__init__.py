"""Phase 2: attack the latent classifier, and decode points on the paths into a labelled set."""
