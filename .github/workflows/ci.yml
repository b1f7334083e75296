name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # .ci/run expects Debian, and installs its packages as root. The tests kill processes, which an init must reap.
    container:
      image: python:3.11-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Let the tests use git in the checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
