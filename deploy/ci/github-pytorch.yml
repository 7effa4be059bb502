# GitHub Actions, in the layout of PyTorch's builds: the job starts one folder above the checkout, and pip
# builds the wheel. Save it in .github/workflows/.
# Replace OWNER/cacheserver with your copy of that repository, and set the variable CACHE_SERVER.
name: pytorch-layout
on:
  push:
    branches: [main, "release/**"]
  pull_request:
permissions:
  contents: read
  id-token: write  # OIDC: no stored secret, and each job writes its own ref only.
jobs:
  build:
    runs-on: [self-hosted, linux]
    strategy:
      fail-fast: false
      matrix:
        cuda: ["12.6", "13.0"]
    container: registry.example.com/build:cuda${{ matrix.cuda }}  # It has the build's Python.
    env:
      CACHECLIENT_CHECKOUT: pytorch
      CACHECLIENT_SHARE_HOST: "true"  # What gcc compiles is shared by the whole matrix.
      TORCH_CUDA_ARCH_LIST: "8.0;9.0"
    steps:
      - uses: actions/checkout@v5
        with:
          path: pytorch
          submodules: recursive
      - uses: OWNER/cacheserver/deploy/ci/action@main
        with:
          server: ${{ vars.CACHE_SERVER }}
      # Take the project's own sccache set-up out of its build scripts: the action has set the launchers.
      - run: python -m pip wheel --no-build-isolation --no-deps --wheel-dir ../dist .
        working-directory: pytorch
      - if: always()
        run: cacheclient stop
