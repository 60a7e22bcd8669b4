"""The measurements of docs/measured.md."""
