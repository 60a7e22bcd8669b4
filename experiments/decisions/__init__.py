"""The measurements of docs/decisions.md."""
