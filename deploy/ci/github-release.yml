# GitHub Actions: a release whose jobs share compiles with each other, and take nothing from an earlier build.
# Save it in .github/workflows/.
# Replace OWNER/cacheserver with your copy of that repository, and set the variable CACHE_SERVER.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
  id-token: write  # OIDC: the server lets only this run write what this run reads.
jobs:
  wheel:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        cuda: ["12.6", "13.0"]
        python: ["3.10", "3.11", "3.12"]
    container: registry.example.com/build:cuda${{ matrix.cuda }}  # It has each Python.
    env:
      CACHECLIENT_RUN_ONLY: "true"
      CACHECLIENT_VERIFY: "2%"
      CACHECLIENT_SHARE_HOST: "true"
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/cacheserver/deploy/ci/action@main  # Pin it to a commit for a release.
        with:
          server: ${{ vars.CACHE_SERVER }}
      - run: python${{ matrix.python }} -m pip wheel --no-deps --wheel-dir dist .
      - if: always()
        run: cacheclient stop
