# GitHub Actions, in the layout of ONNX Runtime's Windows GPU builds: the Visual Studio generator and vcpkg,
# with the CUDA toolkit and the build folder in RUNNER_TEMP. Save it in .github/workflows/.
# Replace OWNER/cacheserver with your copy of that repository, and set the variable CACHE_SERVER.
name: onnxruntime-layout
on:
  push:
    branches: [main, "rel-*"]
  pull_request:
permissions:
  contents: read
  id-token: write  # OIDC: no stored secret, and each job writes its own ref only.
jobs:
  build:
    runs-on: [self-hosted, windows]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: ilammy/msvc-dev-cmd@v1
      - name: Unpack the CUDA toolkit
        env:
          TOOLKIT: ${{ vars.CUDA_ARCHIVE_URL }}  # Your own archive of the toolkit's folder.
        run: |
          Invoke-WebRequest $env:TOOLKIT -OutFile "$env:RUNNER_TEMP\cuda.zip"
          Expand-Archive "$env:RUNNER_TEMP\cuda.zip" "$env:RUNNER_TEMP\cuda"
          Add-Content $env:GITHUB_PATH "$env:RUNNER_TEMP\cuda\bin"
      # After the compilers, since it reads the CUDA version from nvcc. It also sets VCPKG_BINARY_SOURCES, so
      # no step has to save and restore vcpkg's archives.
      - uses: OWNER/cacheserver/deploy/ci/action@main
        with:
          server: ${{ vars.CACHE_SERVER }}
      - name: Build
        working-directory: ${{ runner.temp }}
        run: >-
          python "$env:GITHUB_WORKSPACE\tools\ci_build\build.py" --update --build --parallel
          --config RelWithDebInfo --build_dir build --cmake_generator "Visual Studio 17 2022"
          --use_cuda --cuda_home "$env:RUNNER_TEMP\cuda" --use_vcpkg
      - if: always()
        run: cacheclient stop
