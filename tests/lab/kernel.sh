# A plain file in place of the kernel's log. The lab has no /dev/kmsg otherwise.
# shellcheck shell=bash disable=SC2034 # Scenarios use the lines.

LOST_GPU='NVRM: Xid (PCI:0000:10:00): 79, pid=7, name=job, GPU has fallen off the bus.'
BAD_MEMORY='EDAC MC0: 1 UE memory read error on DIMM_A1 (channel:0 slot:0 page:0x1 offset:0x0 grain:32)'
SEQUENCE=0

new_kernel_log() {
    : >/dev/kmsg
    SEQUENCE=0
    kernel_says 'Linux version 6.12.0'
}

# kernel_says MESSAGE: at the second $AT of the boot. With a $PRIORITY of 8 or more, a process says it.
kernel_says() { printf '%s,%s,%s000000,-;%s\n' "${PRIORITY:-3}" $((SEQUENCE++)) "${AT:-700}" "$1" >>/dev/kmsg; }

# kernel_repeats COUNT MESSAGE
kernel_repeats() {
    awk -v first="$SEQUENCE" -v count="$1" -v message="$2" \
        'BEGIN { for (at = first; at < first + count; at++) print "3," at ",700000000,-;" message }' >>/dev/kmsg
    SEQUENCE=$((SEQUENCE + $1))
}

status_is() { [[ $(jq "$1" /run/nodegate/status.json) == true ]]; }

# has_metric LINE: without the prefix.
has_metric() { grep -qxF "nodegate_$1" /run/nodegate/nodegate.prom; }

# Slurm's times are whole seconds. So a drain this soon after the controller's start may be one that it
# has lost, and its end is not taken for a resume.
let_controller_age() { sleep 2; }

# watched_kernel LINES...: a node in service with two GPUs. Only an event brings on a look.
watched_kernel() {
    printf '%s\n' 'watch_interval = "1h"' 'watch_grace = "1h"' 'watch_settle = 1' "$@" >"$CONFIG"
    new_kernel_log
    cluster_with_two_gpus
    boot_and_watch
    let_controller_age
}
