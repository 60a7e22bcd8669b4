"""Whether a generator and its set are fit to train on: while it trains, and afterwards."""
