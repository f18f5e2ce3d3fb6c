# Assertions. A failure names the scenario's line and shows every log.
# shellcheck shell=bash

fail() {
    local frame log
    {
        echo "failed: $*"
        for ((frame = 1; frame < ${#BASH_SOURCE[@]}; frame++)); do
            echo "  at ${BASH_SOURCE[frame]#/src/}:${BASH_LINENO[frame - 1]}"
        done
        for log in /var/log/lab/*; do
            [[ -s $log ]] && echo "--- ${log##*/}" && tail -n 40 "$log"
        done
    } >&2
    exit 1
}

# skip REASON: the runner prints the reason, and counts the scenario apart.
skip() {
    echo "$1"
    exit 77
}

# eventually COMMAND...: waits until the command succeeds. The limit only guards against hangs.
eventually() {
    local give_up=$((SECONDS + ${PATIENCE:-60}))
    until "$@"; do
        ((SECONDS < give_up)) || fail "never came true: $*"
        sleep 0.05
    done
}

# throughout SECONDS COMMAND...: the command keeps succeeding for at least that long.
throughout() {
    local tries
    for ((tries = $1 * 5; tries >= 0; tries--)); do
        "${@:2}" || fail "did not stay true: ${*:2}"
        sleep 0.2
    done
}

not() { ! "$@"; }

# is_verdict STATUS COMMAND...: nodegate's own statuses end at 3, so any other is a crash.
is_verdict() { [[ " ${*:2} " != *' nodegate '* ]] || (($1 <= 3)) || fail "${*:2}: crashed with $1"; }

# says PATTERN COMMAND...: whether the command's output matches, whatever its verdict.
says() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    is_verdict "$status" "${@:2}"
    [[ $output =~ $1 ]]
}

# expect STATUS PATTERN COMMAND...: the command exits so, and its output matches.
expect() {
    local status=0
    "${@:3}" &>/var/log/lab/last || status=$?
    ((status == $1)) || fail "${*:3}: exited with $status, expected $1"
    [[ $(</var/log/lab/last) =~ $2 ]] || fail "${*:3}: did not print /$2/"
}

# expect_json FILTER COMMAND...: the command's stdout is JSON for which the jq filter is true.
expect_json() {
    local status=0
    "${@:2}" >/var/log/lab/last 2>/var/log/lab/last.stderr || status=$?
    is_verdict "$status" "${@:2}"
    [[ $(jq "$1" /var/log/lab/last) == true ]] || fail "${*:2}: not true: $1"
}

# expect_end NAME STATUS: what was started as NAME ends, with this status.
expect_end() {
    local status=0
    eventually has_ended "$1"
    # shellcheck disable=SC2154 # lab.sh declares it.
    wait "${pids[$1]}" || status=$?
    ((status == $2)) || fail "$1 exited with $status, expected $2"
}

# Ends every scenario, since one that only sees something not happen would pass after a crash.
nothing_crashed() {
    local name status
    for name in "${!pids[@]}"; do
        status=0
        is_running "$name" || wait "${pids[$name]}" 2>/dev/null || status=$?
        # A panic, SIGABRT and SIGSEGV.
        [[ $status != @(101|134|139) ]] || fail "$name crashed with $status"
    done
    ! grep -rE --exclude='last*' 'panicked at|a bug in nodegate' /var/log/lab || fail 'nodegate panicked'
}
