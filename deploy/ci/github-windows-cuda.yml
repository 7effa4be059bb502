# GitHub Actions: Windows, a CUDA matrix and Ninja. Save it in .github/workflows/.
# Replace OWNER/cacheserver with your copy of that repository, and set the variable CACHE_SERVER.
name: windows-cuda
on:
  push:
    branches: [main, "release/**"]
  pull_request:
permissions:
  contents: read
  id-token: write  # OIDC: no stored secret, and each job writes its own ref only.
jobs:
  build:
    runs-on: windows-2022
    strategy:
      fail-fast: false
      matrix:
        cuda: ["12.4.1", "12.6.3"]
    env:
      CACHECLIENT_SHARE_HOST: "true"  # What cl compiles is shared by the whole matrix.
    steps:
      - uses: actions/checkout@v5
      - uses: ilammy/msvc-dev-cmd@v1
      - uses: Jimver/cuda-toolkit@v0.2.21
        with:
          cuda: ${{ matrix.cuda }}
          method: network
          sub-packages: '["nvcc", "cudart", "thrust"]'
      # After the compilers, since it reads the CUDA version from nvcc.
      - uses: OWNER/cacheserver/deploy/ci/action@main
        with:
          server: ${{ vars.CACHE_SERVER }}
      - run: cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release
      - run: cmake --build build
      - if: always()
        run: cacheclient stop
