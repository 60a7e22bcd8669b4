"""Phase 3: train a classifier, alone or as an ensemble, with any method."""
