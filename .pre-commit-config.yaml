# The hooks are the linters of the `lint` extra, from the active environment, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^src/
        pass_filenames: false
      - id: layers
        name: layers
        entry: lint-imports
        language: system
        files: ^src/
        pass_filenames: false
      - id: no-outputs
        name: notebooks are stored without outputs
        entry: '"output_type":'
        language: pygrep
        types: [jupyter]
