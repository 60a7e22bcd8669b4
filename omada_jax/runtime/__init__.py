"""What every phase runs on: devices, files, checkpoints and the training loop."""
