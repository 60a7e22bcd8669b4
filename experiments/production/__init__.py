"""What docs/production.md reports."""
