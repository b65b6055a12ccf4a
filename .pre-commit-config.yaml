# The tools come from the project's own environment, so their versions are those that CI gets.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: python scripts/run -m ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: python scripts/run -m ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: python scripts/run -m mypy
        language: system
        files: ^gantr_pymc/
        pass_filenames: false
