# GitLab: save it as .gitlab-ci.yml. The build images need ccache and cacheclient (docs/ci.md).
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
    - eval "$(cacheclient start)"
  script:
    - cmake -B build -G Ninja
    - cmake --build build
  after_script:
    - cacheclient stop
