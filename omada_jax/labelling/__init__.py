"""Choosing photos to label, and the page on which people label and review them."""
