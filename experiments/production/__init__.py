"""What docs/measured.md reports."""
