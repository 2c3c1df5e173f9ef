name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The runner already has Chrome and npm.
      - run: sudo .ci/install-filecheck && sudo .ci/install-qemu
      - run: .ci/run

  apple-pins:
    name: Beside the pins of apple/coreai-models
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make apple-pins

  # Each unit has its own result, so that a failure on one does not hide the others.
  macos:
    name: macOS 27 (${{ matrix.target }})
    runs-on: xcode-27
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target:
          - test-apple UNITS=apple:cpu
          - test-apple UNITS=apple:gpu
          - test-apple UNITS=neural_engine
          - test-metal
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}
