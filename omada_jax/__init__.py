"""Train image classifiers whose confidence can be trusted."""
