# Azure Pipelines: a CUDA matrix that builds inside `docker run`.
# It replaces a Cache@2 task keyed by CUDA version and branch, and the CCACHE_DIR mount that went with it.
# The build images need Python 3.8 or later.
trigger: [main, release/*]
pr: [main, release/*]

variables:
  - name: CACHECLIENT_SERVER
    value: https://cache.example.com
  # Each group holds a secret CACHE_TOKEN. A pull request can edit this file, so give cache-branches
  # a branch control check: that, and not this condition, keeps its token from them.
  - ${{ if eq(variables['Build.Reason'], 'PullRequest') }}:
      - group: cache-pull-requests
  - ${{ else }}:
      - group: cache-branches

pool:
  vmImage: ubuntu-24.04

strategy:
  matrix:
    cuda_12_6: {BUILD_IMAGE: "registry.example.com/build:cuda12.6"}
    cuda_13_0: {BUILD_IMAGE: "registry.example.com/build:cuda13.0"}

steps:
  - bash: |
      # If the wrapper cannot be had, the build runs without it.
      folder=$(mktemp -d) cached=()
      chmod 755 "$folder"
      if curl -fsS --max-time 4 -o "$folder/cacheclient.pyz" "$CACHECLIENT_SERVER/cacheclient.pyz" &&
        docker run --rm --volume "$folder:$folder:ro" "$BUILD_IMAGE" python3 "$folder/cacheclient.pyz" --version
      then cached=(python3 "$folder/cacheclient.pyz" run --)
      fi
      # `-e NAME` hands a value on as it is, and keeps the token off the command line.
      docker run --rm --volume "$folder:$folder:ro" --volume "$PWD:/source" --workdir /source \
        -e CACHECLIENT_SERVER -e CACHECLIENT_TOKEN \
        -e TF_BUILD -e BUILD_REASON -e BUILD_SOURCEBRANCH -e BUILD_REPOSITORY_NAME -e SYSTEM_TEAMPROJECT \
        -e SYSTEM_PULLREQUEST_PULLREQUESTID -e SYSTEM_PULLREQUEST_PULLREQUESTNUMBER \
        -e SYSTEM_PULLREQUEST_TARGETBRANCH -e BUILD_DEFINITIONNAME -e SYSTEM_JOBDISPLAYNAME \
        "$BUILD_IMAGE" \
        "${cached[@]}" sh -c 'cmake -B build -G Ninja && cmake --build build'
    displayName: Build
    env:
      CACHECLIENT_TOKEN: $(CACHE_TOKEN)
