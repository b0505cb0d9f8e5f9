name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  debian:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: GCC and every check, run: .ci/run}
          - {name: Clang, run: scripts/install clang && CXX=clang++-22 scripts/test}
          - {name: NEON, run: scripts/test-neon}
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ${{ matrix.run }}

  conda:
    name: The newest libraries
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/test-conda
        shell: bash -el {0}
