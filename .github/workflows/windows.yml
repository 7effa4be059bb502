# The wrapper's differential tests on Windows itself, with Microsoft's cl, nmake and MSBuild, nvcc and Ninja.
name: windows
on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  differential:
    runs-on: windows-2022
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        cuda: ["12.6.3", "13.0.0"]
    env:
      CACHECLIENT_SERVER: http://127.0.0.1:8080
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: ilammy/msvc-dev-cmd@v1
      - uses: Jimver/cuda-toolkit@v0.2.27
        with:
          cuda: ${{ matrix.cuda }}
          method: network
          sub-packages: ${{ startsWith(matrix.cuda, '12') && '["nvcc", "cudart"]' || '["nvcc", "cudart", "crt", "nvvm"]' }}
      # The server is a Linux program. WSL shares loopback with Windows.
      - uses: Vampire/setup-wsl@v6
        with:
          distribution: Ubuntu-24.04
          additional-packages: python3-venv
      - name: Start the server
        run: |
          wsl -- python3 -m venv /opt/server
          wsl -- /opt/server/bin/pip install .
          Start-Process wsl -WindowStyle Hidden -ArgumentList '-- /opt/server/bin/cacheserver serve --data-dir /var/tmp/data --listen 127.0.0.1:8080'
          curl.exe --fail --retry 30 --retry-delay 1 --retry-all-errors "$env:CACHECLIENT_SERVER/healthz"
      - run: choco install sccache --no-progress
      - run: python -m pip install . pytest ninja
      - run: python -m pytest --verbose
        working-directory: tests/windows/native
