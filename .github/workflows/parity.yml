name: Tests, and live parity with R

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  library:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OPENBLAS_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest -n auto --ignore tests/rbridge

  minimum-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: .ci/minimum

  parity:
    strategy:
      fail-fast: false
      matrix:
        r: ["4.2", release]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      RPY2_CFFI_MODE: ABI
      OPENBLAS_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: r-lib/actions/setup-r@v2
        with:
          r-version: ${{ matrix.r }}
          use-public-rspm: true
      - name: Install the project
        run: |
          python -m pip install -e ".[test]"
          RPY2_CFFI_MODE=ABI python -m pip install -e ".[r]"
      - name: Install the oracles from CRAN
        run: |
          python -m parity packages |
            xargs Rscript -e 'install.packages(setdiff(c(commandArgs(TRUE), "reticulate", "knitr", "pixmap"), .packages(TRUE)))'
      - run: python -m rbridge doctor
      - run: python -m pytest --require-r tests/rbridge tests/parity
      - run: for package in SpatialNP MNM ICSNP ICS; do python -m rbridge examples --strict "$package"; done
      - run: python -m parity check --live --report build/parity.md --junit build/parity.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: parity-${{ matrix.r }}
          path: build/parity.*
