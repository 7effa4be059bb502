# GitLab: save it as .gitlab-ci.yml. The build images need curl and Python 3.8 or later.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_REF_PROTECTED == "true"

build:
  image: registry.example.com/build:cuda$CUDA
  parallel:
    matrix:
      - CUDA: ["12.6", "13.0"]
  id_tokens:
    CACHECLIENT_ID_TOKEN: {aud: cacheserver}  # OIDC: no stored secret.
  variables:
    CACHECLIENT_SERVER: https://cache.example.com
  before_script:
    # If the wrapper cannot be had, `cached` runs its command without it.
    - |
      wrapper=$(mktemp)
      if curl -fsS --max-time 4 -o "$wrapper" "$CACHECLIENT_SERVER/cacheclient.pyz" && python3 "$wrapper" --version
      then cached() { python3 "$wrapper" run -- "$@"; }
      else cached() { "$@"; }
      fi
  script:
    # The job ends inside `script`, since the Docker executor ends every process before `after_script`.
    - cached sh -c 'cmake -B build -G Ninja && cmake --build build'
