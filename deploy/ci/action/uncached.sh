#!/bin/sh
# Stands in for a `cacheclient` that could not be installed: `run` runs its command, and the rest do nothing.
strict=${CACHECLIENT_STRICT-} name=${1-}
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    [ "$1" != --strict ] || strict=true
    shift
done
case $strict in [Tt]rue | TRUE | 1 | yes | on)
    echo "cacheclient: error: the wrapper could not be installed (--strict)" >&2
    exit 1
    ;;
esac
[ "$name" = run ] || exit 0
if [ $# -lt 2 ]; then
    echo "cacheclient: error: give the build's command after --" >&2
    exit 2
fi
shift
unset CACHECLIENT_TOKEN CACHECLIENT_ID_TOKEN
exec "$@"
