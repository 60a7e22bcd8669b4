"""What every phase runs on: devices, hosts and the training loop."""
