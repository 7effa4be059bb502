name: cacheclient
description: >-
  Installs the wrapper from this repository and starts it for the later steps. A composite action has no
  last step of its own, so end the job with `cacheclient stop`. Other options are CACHECLIENT_* variables.
inputs:
  server:
    description: The server's URL.
    required: true
  token:
    description: "A token. Leave it out for OIDC, which needs `permissions: {id-token: write}`."
    required: false
  tool:
    description: ccache or sccache, which must be on PATH. By default, ccache where there is one.
    required: false
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install cacheclient
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # Only the command goes on PATH, so that the build keeps its own Python.
      run: |
        folder="$RUNNER_TEMP/cacheclient"
        if [ "$RUNNER_OS" = Windows ]; then scripts=Scripts suffix=.exe; else scripts=bin suffix=; fi
        "$PYTHON" -m venv "$folder"
        "$folder/$scripts/python" -m pip install --quiet "$GITHUB_ACTION_PATH/../../.."
        mkdir -p "$folder/command"
        cp "$folder/$scripts/cacheclient$suffix" "$folder/command/"
        echo "$folder/command" >> "$GITHUB_PATH"
    - name: Start cacheclient
      # Git's bash would put its own folders on the PATH that later steps get.
      shell: ${{ runner.os == 'Windows' && 'pwsh' || 'bash' }}
      env:
        CACHECLIENT_SERVER: ${{ inputs.server }}
        CACHECLIENT_TOKEN: ${{ inputs.token || env.CACHECLIENT_TOKEN }}
        CACHECLIENT_TOOL: ${{ inputs.tool || env.CACHECLIENT_TOOL }}
      run: cacheclient start
