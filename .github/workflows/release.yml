# Builds every distribution for a version tag, runs the main job from each, and keeps them as
# artifacts of the run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  native:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: auto
      - name: Run the main job from the wheel
        shell: bash
        env:
          PHASE_MEMORY_BACKEND: rust
        run: |
          pip install dist/*.whl
          phase-memory activate examples/demo/memories.jsonl --deny-label restricted
      - name: Try the log and the store on this system
        shell: bash
        run: |
          pip install pytest hypothesis
          pytest tests/adapters/test_portability.py tests/released
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  pure:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          pip install build
          python -m build --sdist
          PHASE_MEMORY_PURE=1 python -m build --wheel
          pip install dist/*.whl
          phase-memory activate examples/demo/memories.jsonl --deny-label restricted
      - uses: actions/upload-artifact@v4
        with:
          name: sdist-and-pure-wheel
          path: dist
