name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # As root in a container, the script installs the system packages that the tests need.
    container: rust:1-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -qq -y python3-venv python3-dev
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  wine:
    runs-on: ubuntu-24.04
    container: rust:1-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -qq -y python3-venv python3-dev
      - run: rustup component add clippy
      - uses: mamba-org/setup-micromamba@v2
      - run: tools/test --windows

  # The build with Microsoft's tools, and its wheel on Windows itself.
  windows:
    runs-on: windows-2022
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install wheel nvidia-cuda-nvcc==13.0.88
      - run: python packaging/windows_packages.py dist
      - run: pip install dist/*.whl
      - run: python tests/windows/native.py
