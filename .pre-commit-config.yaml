# The tools come from .venv, so that a commit is checked by the versions that CI uses.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: imports
        name: imports run downwards
        entry: .venv/bin/lint-imports
        language: system
        files: ^omada_jax/
        pass_filenames: false
