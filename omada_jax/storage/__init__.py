"""What is kept on a disk or in a bucket: whole files, checkpoints, artefacts and bundles."""
