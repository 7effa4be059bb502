# A compile inside `docker build`. The image keeps neither the wrapper nor the token: see docs/containers.md.
# BASE_IMAGE has the compilers, and Python 3.8 or later.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY . /src
WORKDIR /src
RUN --mount=type=secret,id=cacheclient \
    --mount=type=secret,id=cacheclient-env \
    --mount=type=secret,id=cacheclient-token \
    . /run/secrets/cacheclient-env && \
    XDG_CACHE_HOME=/var/tmp XDG_DATA_HOME=/var/tmp \
    python3 /run/secrets/cacheclient run --token-file /run/secrets/cacheclient-token -- make && \
    rm -rf /var/tmp/cacheclient /tmp/cacheclient-jobs-*
