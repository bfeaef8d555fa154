name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # Debian, because Ubuntu's chromium package is a snap.
    container:
      image: rust:1.95-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/clients/comparison/apps/go/go.mod
          cache: false
      - run: apt-get -qq update && apt-get -qq install --yes --no-install-recommends python3-venv
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  servers:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { program: redis-server, version: "6.2" }
          - { program: redis-server, version: "7" }
          - { program: redis-server, version: "8" }
          - { program: valkey-server, version: "9" }
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: server
          create-args: --channel conda-forge ${{ matrix.program }}=${{ matrix.version }}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: REDIS_SERVER="$CONDA_PREFIX/bin/${{ matrix.program }}" scripts/test
        # A login shell activates the environment.
        shell: bash -el {0}

  workflows:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: lint
          create-args: --channel conda-forge actionlint
      - run: actionlint
        shell: bash -el {0}

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose --file config/compose.yaml up --build --wait
      - run: docker compose --file config/compose.yaml exec -T keepwarm keepwarm check
