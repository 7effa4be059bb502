# GitHub Actions: Windows, a CUDA matrix and the Visual Studio generator.
# Save it in .github/workflows/.
# Replace OWNER/cacheserver with your copy of that repository, and set the variable CACHE_SERVER.
name: visual-studio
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
      - uses: Jimver/cuda-toolkit@v0.2.21
        with:
          cuda: ${{ matrix.cuda }}
          method: network
          sub-packages: '["nvcc", "cudart", "thrust", "visual_studio_integration"]'
      # After the compilers, since it reads the CUDA version from nvcc.
      - uses: OWNER/cacheserver/deploy/ci/action@main
        with:
          server: ${{ vars.CACHE_SERVER }}
      # MSBuild takes the properties that lead it to the cache from the environment (docs/msvc.md).
      - run: cmake -B build -G "Visual Studio 17 2022" -A x64
      - run: cmake --build build --config Release --parallel
      - if: always()
        run: cacheclient stop
