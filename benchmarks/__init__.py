"""Speed against a PyTorch peer. `make bench` runs it; docs/speed.md has the figures."""
