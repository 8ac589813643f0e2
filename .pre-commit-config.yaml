repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: ./dev lint
        language: system
        pass_filenames: false
        types: [python]
