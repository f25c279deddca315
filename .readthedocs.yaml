version: 2

build:
  os: ubuntu-24.04
  tools:
    # On newer versions pip picks a scanpy that squidpy 1.8.3, which one tutorial uses, cannot import.
    python: "3.11"

python:
  install:
    - method: pip
      path: .
      extra_requirements: [docs]

sphinx:
  configuration: docs/conf.py
  fail_on_warning: true
