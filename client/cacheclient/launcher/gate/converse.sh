# The launcher's side of the gate. `cacheclient-launch` sources this as a part of the job's settings.
# shellcheck shell=sh disable=SC2154,SC3013,SC1091,SC2094 # Variables come from the launcher. dash and BusyBox have -ef.

# Runs the worker's scripts. The last one defines _cc_end.
_cc_converse() {
    printf '%s\0' $$ $# "$_cc_path" >&9 && umask >&9 || return 1
    while read -r _cc_line <&8; do
        [ "$_cc_line" != fail ] && command . "$_cc_slot.process/fd/4" || return 1
        echo "$_cc_status" >&9
        [ "$_cc_line" = compile ] || return 0
    done
    return 1
}

# Whether the slot's worker runs, and sees the same files and processes as this shell.
_cc_is_ready() {
    [ "$_cc_slot.process/fd/3" -ef "$_cc_slot.requests" ] && [ "$_cc_slot.process/root" -ef / ] &&
        [ "$_cc_slot.process/ns/mnt" -ef /proc/$$/ns/mnt ] || return 1
    while read -r _cc_line; do
        case $_cc_line in State:*stopped*) return 1 ;; State:*) return 0 ;; esac
    done <"$_cc_slot.process/status"
}

# Sets _cc_slot to a slot that is now this call's. The first ones remember the most.
_cc_claim() {
    _cc_number=0
    while _cc_slot=$_cc_job/gate/$_cc_number && [ -p "$_cc_slot.requests" ]; do
        [ ! -e "$_cc_slot.claim" ] && _cc_is_ready && true >"$_cc_slot.claim" && return 0
        _cc_number=$((_cc_number + 1))
    done
    return 1
}

# cl and nvcc still need their rewrites, which a precompiled header and its users have to agree on.
[ ! -e "$_cc_job/bypass" ] || case $_cc_name in *cl | *cl.exe | *clang-cl* | *nvcc*) ;; *) return ;; esac

_cc_status=0
set -C
if _cc_claim 2>/dev/null; then
    set +C
    # The pipe for replies is first opened for writing too, so that opening it cannot block.
    if _cc_converse "$@" 9<>"$_cc_slot.replies" 8<"$_cc_slot.replies" 9<>"$_cc_slot.requests" 2>/dev/null; then
        _cc_end "$@"
        exit
    fi
fi
set +C

# Python changes LC_CTYPE in the C locale, and the compiler must not see that.
[ ! -x "$_cc_python" ] || CACHECLIENT_LC_CTYPE=${LC_CTYPE-} exec "$_cc_python" -IS -X utf8 "$_cc_main" "$_cc_path" "$@"
