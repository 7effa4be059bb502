# The launcher's side of a worker. `cacheclient-launch` sources this as a part of the job's settings.
# shellcheck shell=sh disable=SC2154,SC3013,SC1091,SC2094 # Variables come from the launcher. dash and BusyBox have -ef.

# A pipe is open only while it is used, since any other descriptor may be the build's jobserver.
_cc_say() {
    echo "$1" 2>/dev/null 1<>"$_cc_box.requests"
}

# Has the worker's next script define _cc_step. The pipe is first opened for writing too, so as not to block.
_cc_listen() {
    read -r _cc_line 2>/dev/null 1<>"$_cc_box.replies" <"$_cc_box.replies" >&- &&
        [ "$_cc_line" != fail ] && command . "$_cc_box.process/fd/4" 2>/dev/null
}

# Hands a signal on to the running command, and then ends by it.
_cc_pass_on() {
    kill -s "$2" $! 2>/dev/null
    wait $! 2>/dev/null
    trap - "$1"
    kill -s "$1" $$
}

# Returns only if the worker fails before any plain command has run.
_cc_converse() {
    _cc_terminal='' _cc_plain_status=''
    [ ! -t 2 ] || _cc_terminal=yes
    { printf '%s\0' $$ $# "$_cc_path" "${_cc_tool-}" "$_cc_terminal" && umask; } 2>/dev/null 1<>"$_cc_box.requests" ||
        return
    while _cc_listen; do
        if [ "$_cc_line" = end ]; then
            _cc_say 0
            _cc_step "$@"
        fi
        _cc_step
        _cc_say $!
        wait $! 2>/dev/null
        _cc_status=$?
        trap - HUP INT QUIT TERM
        [ "$_cc_line" != plain ] || _cc_plain_status=$_cc_status
        _cc_say $_cc_status
    done
    [ -z "$_cc_plain_status" ] || exit "$_cc_plain_status"
}

# Whether the mailbox's worker runs, and sees the same files and processes as this shell.
_cc_is_ready() {
    [ "$_cc_box.process/fd/3" -ef "$_cc_box.requests" ] && [ "$_cc_box.process/root" -ef / ] &&
        [ "$_cc_box.process/ns/mnt" -ef /proc/$$/ns/mnt ] || return 1
    while read -r _cc_line; do
        case $_cc_line in State:*stopped*) return 1 ;; State:*) return 0 ;; esac
    done <"$_cc_box.process/status"
}

# Sets _cc_box to a mailbox that is now this call's. The first workers remember the most.
_cc_take() {
    _cc_number=0
    while _cc_box=$_cc_job/workers/$_cc_number && [ -p "$_cc_box.requests" ]; do
        [ ! -e "$_cc_box.taken" ] && _cc_is_ready && true >"$_cc_box.taken" && return 0
        _cc_number=$((_cc_number + 1))
    done
    return 1
}

set -C
if _cc_take 2>/dev/null; then
    set +C
    _cc_converse "$@"
fi
set +C

if [ -x "$_cc_python" ] && [ -r "$_cc_main" ]; then
    # Python changes LC_CTYPE in the C locale, and the compiler must not see that.
    export CACHECLIENT_LC_CTYPE="${LC_CTYPE-}" CACHECLIENT_CALLED_TOOL="${_cc_tool-}"
    set -- "$_cc_python" -IS -X utf8 "$_cc_main" "$_cc_path" "$@"
    command -v _cc_become >/dev/null || exec "$@"
    _cc_become "$@"
fi
