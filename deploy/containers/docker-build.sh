#!/bin/sh
# docker-build.sh OPTION... CONTEXT
#
# `docker build`, with what the Dockerfile beside this script mounts. Secrets are no part of a layer's key, so
# a new branch, run or token does not make docker repeat a step. It needs `cacheclient` and CACHECLIENT_SERVER.
set -eu
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT
cacheclient env --format sh >"$own/env"
printf %s "${CACHECLIENT_TOKEN-}" >"$own/token"
docker build \
    --secret "id=cacheclient,src=${CACHECLIENT_PYZ:-cacheclient.pyz}" \
    --secret "id=cacheclient-env,src=$own/env" \
    --secret "id=cacheclient-token,src=$own/token" \
    "$@"
