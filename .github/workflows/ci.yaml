name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: Lint and test on local control planes
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: requirements-dev.lock
    - run: bash .ci/run
    - run: make test-image

  kind:
    name: End-to-end tests on kind, with the image
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: requirements-dev.lock
    - uses: helm/kind-action@v1
      with:
        version: v0.31.0
        install_only: true
    - name: Allow several kind clusters at once
      run: sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288
    - run: make test-kind
