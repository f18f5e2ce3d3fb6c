# Reboots that cure a fault, the node that waits for a person, and its history.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

XID='nodegate: kernel: GPU 0000:10:00.0: Xid 79, it has fallen off the bus; reboot the node'

# curable_node LINES...: its RebootProgram only notes the reason that the node has then.
curable_node() {
    script /usr/local/bin/reboot-node 'scontrol show node n1 | grep Reason= >>/tmp/reboots' 'touch /tmp/rebooting'
    two_gpus
    conf_lines RebootProgram=/usr/local/bin/reboot-node "ResumeTimeout=${RESUME_TIMEOUT:-120}"
    printf '%s\n' 'watch_settle = 1' 'cure = "reboot"' "$@" >"$CONFIG"
    new_kernel_log
    start_cluster
    copy_config_to_node
    boot_and_watch
}

power_cycle() {
    halt watch
    new_boot
    [[ ! -v DISKLESS ]] || rm -rf /var/lib/nodegate
    new_kernel_log
}

start_node() {
    start_gated_slurmd
    start watch nodegate watch
}

obey_reboot() {
    eventually test -e /tmp/rebooting
    rm /tmp/rebooting
    power_cycle
}

reboots_are() { touch /tmp/reboots && [[ $(wc -l </tmp/reboots) == "$1" ]]; }

history_is() { status_is "[.history[].kind] | join(\" \") == \"$1\""; }

test_an_idle_node_is_rebooted_and_returns_only_once_its_checks_pass() {
    curable_node '[[command]]' 'run = ["test", "!", "-e", "/tmp/late"]' 'watch = false'
    long_job
    submit true
    kernel_says "$LOST_GPU"
    eventually reason_is "$XID"
    throughout 3 not node_has REBOOT_REQUESTED
    touch /tmp/finish
    obey_reboot
    job_is 1 COMPLETED
    grep -E 'Xid 79.* \[reboots [0-9T:-]+Z\] : reboot issued' /tmp/reboots
    touch /tmp/late
    start_node
    eventually comment_is 'nodegate: command*'
    job_is 2 PENDING
    rm /tmp/late
    eventually job_is 2 COMPLETED
    eventually is_at_rest
    comment_is ''
    reboots_are 1
    history_is 'hardware_fault reboot'
    has_metric 'recent_reboots 1'
    expect 0 'History:.*hardware fault: kernel: GPU.*reboot: kernel: GPU' "${AS_NOBODY[@]}" nodegate status
}

# The checks pass on the idle node, and the fault comes back in service.
fails_under_load_again_and_again() {
    curable_node
    for _ in 1 2; do
        kernel_says "$LOST_GPU"
        obey_reboot
        start_node
        eventually node_is IDLE
        eventually is_at_rest
    done
    kernel_says "$LOST_GPU"
    eventually reason_is "$XID \[reboots *Z *Z] \[waits for a person]"
    throughout 3 not node_has REBOOT_REQUESTED
    reboots_are 2
    has_metric 'waits_for_person 1'
    expect 3 'stays drained until a person' nodegate status
    build ffi-tests/history.c
    ./history
    resume
    eventually is_at_rest
    node_is IDLE
}

test_max_reboots_holds_across_returns_to_service() { fails_under_load_again_and_again; }

test_max_reboots_holds_without_a_disk() { DISKLESS=1 fails_under_load_again_and_again; }

test_a_fault_that_outlasts_max_reboots_leaves_the_node_for_a_person() {
    DISKLESS=1
    curable_node
    kernel_says "$LOST_GPU"
    for _ in 1 2; do
        obey_reboot
        AT=9 kernel_says "$LOST_GPU"
        start_node
    done
    eventually reason_is "$XID \[reboots *Z *Z] \[waits for a person]"
    # Not even a boot that is healthy returns it.
    power_cycle
    start_node
    eventually reason_is 'nodegate: ready, and left for an operator to resume \[reboots *] \[waits for a person]*'
    reboots_are 2
    expect 0 n1 on_head nodegate release n1
    eventually node_is IDLE
}

test_an_operators_drain_survives_the_reboot() {
    curable_node
    kernel_says "$LOST_GPU"
    eventually test -e /tmp/rebooting
    on_head scontrol update NodeName=n1 State=DRAIN Reason='ticket 7'
    obey_reboot
    start_node
    eventually is_at_rest
    node_has DRAIN
    reason_is 'ticket 7'
}

test_no_reboot_is_asked_for_under_an_operators_drain_or_for_a_fault_that_needs_repair() {
    curable_node
    on_head scontrol update NodeName=n1 State=DRAIN Reason='ticket 7'
    kernel_says "$LOST_GPU"
    eventually comment_is 'nodegate: kernel*'
    throughout 3 reason_is 'ticket 7'
    kernel_says "$BAD_MEMORY"
    eventually status_is '.checks[] | select(.name == "kernel") | .cure == "repair"'
    resume
    eventually reason_is 'nodegate: kernel: *DIMM_A1*'
    throughout 3 reason_is 'nodegate: kernel: *replace the module'
    reboots_are 0
}

test_a_node_that_boots_later_than_resume_timeout_returns() {
    RESUME_TIMEOUT=5 curable_node
    kernel_says "$LOST_GPU"
    obey_reboot
    PATIENCE=120 eventually reason_is '* : reboot timed out'
    start_node
    submit true
    eventually job_is 1 COMPLETED
}

test_a_reboot_that_does_not_come_is_not_asked_for_again() {
    RESUME_TIMEOUT=5 curable_node
    kernel_says "$LOST_GPU"
    PATIENCE=120 eventually reason_is "$XID \[reboots *Z]* : reboot timed out"
    throughout 14 reason_is "$XID \[reboots *Z]* : reboot timed out"
    node_has DRAIN
    reboots_are 1
}

test_without_a_reboot_program_the_node_only_stays_drained() {
    watched_kernel 'cure = "reboot"'
    kernel_says "$LOST_GPU"
    eventually logged watch 'slurm.conf has no RebootProgram'
    reason_is "$XID"
}

lose_a_rail_and_get_it_back() {
    rdma_port mlx5_1 DOWN
    eventually watch_is .is_drained
    rdma_port mlx5_1 ACTIVE
}

test_max_faults_keeps_a_repeat_offender_out_across_boots() {
    touch /tmp/marker
    watched_rails drain 'max_faults = 2' 'resume_reasons = ["Node unexpectedly rebooted"]' '[file]' 'path = "/tmp/marker"'
    lose_a_rail_and_get_it_back
    eventually is_at_rest
    rm /tmp/marker
    eventually watch_is .is_drained
    touch /tmp/marker
    eventually is_at_rest
    power_cycle
    start_node
    eventually status_is '.history | length == 3'
    eventually node_is IDLE
    eventually is_at_rest
    lose_a_rail_and_get_it_back
    eventually reason_is 'nodegate: ready, and left for an operator to resume \[waits for a person]'
    history_is 'hardware_fault fault crash hardware_fault'
    has_metric 'recent_hardware_faults 2'
    says 'waits for a person' on_head nodegate fleet
    throughout 3 node_has DRAIN
    resume
    eventually is_at_rest
    status_is '.waits_for_person == false'
    node_is IDLE
}

test_four_crashes_in_a_row_show_in_the_history() {
    watched_rails drain 'resume_reasons = ["Node unexpectedly rebooted"]'
    for _ in 1 2 3 4; do
        power_cycle
        start_node
        eventually logged watch 'returned the node to service'
        eventually is_at_rest
    done
    history_is 'crash crash crash crash'
    has_metric 'recent_crashes 4'
    halt watch
    rm -r /run/nodegate
    expect 1 'No hold has run.*History:(.*crash: ){4}' nodegate status
}

test_a_history_that_is_damaged_or_from_another_machine_is_passed_over() {
    mkdir -p /var/lib/nodegate
    echo '{"format": 1, "mach' >/var/lib/nodegate/history.json
    watched_rails drain
    status_is '.history == [] and any(.warnings[]; test("history.json: it is damaged"))'
    lose_a_rail_and_get_it_back
    eventually says hardware_fault cat /var/lib/nodegate/history.json
    halt watch
    rm -r /run/nodegate
    hostname n9
    echo other >/etc/machine-id
    expect_json '.history == []' nodegate status --json
}
