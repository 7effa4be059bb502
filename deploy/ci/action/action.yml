name: cacheclient
description: >-
  Installs the wrapper from this repository and starts it for the later steps. It needs Python 3.8 or later on
  PATH; without one, the job builds uncached. A composite action has no last step of its own, so end the job
  with `cacheclient stop`. Other options are CACHECLIENT_* variables.
inputs:
  server:
    description: The server's URL.
    required: true
  token:
    description: "A token. Leave it out for OIDC, which needs `permissions: {id-token: write}`."
    required: false
  tool:
    description: The stock tool, ccache or sccache, that the job leads to its agent. By default, those on PATH.
    required: false
runs:
  using: composite
  steps:
    - name: Install cacheclient
      shell: ${{ runner.os == 'Windows' && 'bash' || 'sh' }}  # A container may have no bash.
      run: sh "$GITHUB_ACTION_PATH/install.sh"
    - name: Start cacheclient
      # Git's bash would put its own folders on the PATH that later steps get.
      shell: ${{ runner.os == 'Windows' && 'pwsh' || 'sh' }}
      env:
        CACHECLIENT_SERVER: ${{ inputs.server }}
        CACHECLIENT_TOKEN: ${{ inputs.token || env.CACHECLIENT_TOKEN }}
        CACHECLIENT_TOOL: ${{ inputs.tool || env.CACHECLIENT_TOOL }}
      run: cacheclient start
