name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # Each run of the tests also puts the kernels through every vector build that the runner has.
        include:
          - { name: Tests and lint, python: "3.11", command: .ci/run }
          - { name: Clang, python: "3.13", command: CC=clang ci/test }
          - { name: Baseline build, python: "3.12", command: FASTGLM_SIMD=baseline ci/test }
          - { name: AVX2 build, python: "3.13", command: FASTGLM_SIMD=v3 ci/test }
          - { name: Oldest versions, python: "3.11", command: ci/oldest }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: ${{ matrix.command }}

  sdist:
    name: Source distribution and installs
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # pip clones this checkout
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: ci/wheels
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    name: Wheels on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel==4.4.*"
      - run: python -m cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

  speed:
    name: Speed against the base
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v6
        with:
          path: change
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # Building the change first keeps the two timings close together.
      - run: change/ci/setup regression && base/ci/baseline base && change/ci/compare base
        env:
          FASTGLM_BASELINES: ${{ runner.temp }}/baselines
