"""The page in the browser: its files, its server, and what it exchanges with a desk."""
