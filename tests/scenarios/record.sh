# The controller's record stays true, whatever happens to it after nodegate has written once.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

METRICS=/run/nodegate/nodegate.prom

# gate_config TIMEOUT [LINES...]: with an rdma check that does not pass yet.
gate_config() { printf '%s\n' "timeout = $1" "${@:2}" '[rdma]' >/etc/nodegate/nodegate.toml; }

# start_watched_slurmd [SLURMD_OPTIONS...]: as the container's entry point does.
start_watched_slurmd() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    start slurmd bash -c 'nodegate hold -- "$@" && exec slurmd -D "$@"' - "$@"
    eventually not says '^(No hold|slurmd is being held)' nodegate status
    start watch nodegate watch
}

is_drained_for() { node_has DRAIN && reason_is "nodegate: $1*"; }

test_a_dynamic_node_returns() {
    SLURM_CONF_LINES=MaxNodeCount=4
    start_cluster
    start_slurmd -Z -N d1
    eventually says 'State=IDLE' on_head scontrol show node d1
    stop slurmd
    gate_config 2
    start_watched_slurmd -Z -N d1
    eventually says 'State=IDLE[^ ]*DRAIN' on_head scontrol show node d1
    rdma_port mlx5_0 ACTIVE
    eventually is_at_rest
    eventually says 'State=IDLE\+DYNAMIC_NORM ' on_head scontrol show node d1
}

test_a_node_that_is_resumed_after_maintenance_is_drained_again() {
    rebootable_cluster 600
    on_head scontrol update NodeName=n1 State=DRAIN Reason=repair Comment=rack4
    scontrol_reboot
    gate_config 2
    start_watched_slurmd
    eventually node_is 'IDLE\+DRAIN'
    throughout 2 comment_is 'nodegate: rdma*| rack4'
    on_head scontrol update NodeName=n1 State=RESUME
    eventually is_drained_for rdma
    comment_is rack4
    submit true
    throughout 2 job_is 1 PENDING
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
    eventually is_at_rest
}

test_the_reason_and_the_metrics_follow_the_cause() {
    start_cluster
    touch /tmp/provisioned
    gate_config 2 '[file]' 'path = "/tmp/provisioned"'
    start_watched_slurmd
    eventually is_drained_for rdma
    rm /tmp/provisioned
    rdma_port mlx5_0 ACTIVE
    eventually reason_is 'nodegate: file: cannot find /tmp/provisioned: no such file or directory'
    grep -x 'nodegate_check_state{check="rdma",kind="rdma",source="config",state="ready"} 1' $METRICS
    grep -x 'nodegate_check_state{check="file",kind="file",source="config",state="waiting"} 1' $METRICS
    expect 1 'file: cannot find' nodegate status
    echo 'not toml' >/etc/nodegate/nodegate.toml
    eventually logged watch 'the last good configuration stays in force'
    touch /tmp/provisioned
    eventually is_at_rest
    node_is IDLE
    expect 0 'became ready.*was returned to service' nodegate status
}

test_a_drain_that_the_controller_loses_is_made_again() {
    start_cluster
    save_controller_state
    gate_config 2
    start_watched_slurmd
    eventually node_is 'IDLE\+DRAIN'
    lose_last_writes
    eventually logged watch 'drained the node, which has not been ready yet'
    is_drained_for rdma
}

test_a_mark_that_is_lost_during_the_hold_comes_back() {
    SLURM_CONF_LINES=SlurmdTimeout=0
    idle_node_without_slurmd
    save_controller_state
    start_gated_slurmd --set rdma.ports=1
    eventually comment_is 'nodegate: rdma*'
    lose_last_writes
    eventually comment_is 'nodegate: rdma*'
    on_head scontrol update NodeName=n1 State=DOWN Reason=test
    on_head scontrol update NodeName=n1 State=IDLE
    eventually node_is 'IDLE\+NOT_RESPONDING'
}

is_marked_as_slurmd_stops() {
    start_cluster
    install_drop_in hold
    boot_systemd slurmd.service
    eventually node_is IDLE
    in_systemd systemctl stop slurmd
    node_is 'IDLE\+NOT_RESPONDING'
    start_on_head srun srun hostname
    eventually job_is 1 PENDING
    throughout 2 job_is 1 PENDING
    in_systemd systemctl start slurmd
    expect_end srun 0
}

test_an_idle_node_is_marked_as_slurmd_stops() { is_marked_as_slurmd_stops; }

test_an_idle_node_is_marked_under_auth_slurm() {
    auth_slurm
    is_marked_as_slurmd_stops
}

test_a_stop_waits_only_briefly_for_a_controller_that_hangs() {
    idle_node_without_slurmd
    kill -STOP "${pids[slurmctld]}"
    expect 0 'cannot tell the controller that slurmd has stopped: no answer in time' nodegate stopped
}

test_a_bare_allocation_outlasts_a_restart_of_the_controller() {
    SLURM_CONF_LINES=SlurmdTimeout=15
    start_cluster
    start_slurmd
    eventually node_is IDLE
    on_head salloc --no-shell
    stop slurmd
    restart_controller
    gate_config 300
    start_watched_slurmd
    eventually node_is 'ALLOCATED\+FAIL'
    expect 0 '^n1$' on_head srun --jobid=1 hostname
    rdma_port mlx5_0 ACTIVE
    eventually node_is ALLOCATED
}

test_a_dead_job_after_a_slurmd_whose_clock_was_ahead_opens_no_gate() {
    start_cluster
    late_clock -28800
    start slurmd "${SKEWED[@]}" slurmd -D
    eventually node_is IDLE
    on_head salloc --no-shell
    unplanned_boot
    start_gated_slurmd --set rdma.ports=1
    eventually comment_is 'nodegate: rdma*'
    throughout 2 not logged slurmd 'slurmd started'
}

# outlasts_an_outage HOLD_FLAGS...: slurmctld is stopped, with its port open.
outlasts_an_outage() {
    start_cluster
    kill -STOP "${pids[slurmctld]}"
    start_gated_slurmd --timeout 2 "$@"
    eventually logged slurmd 'still holding slurmd, since a late controller'
    kill -CONT "${pids[slurmctld]}"
    eventually node_is IDLE
    not logged slurmctld DRAIN
}

test_an_outage_fails_no_configured_check() { outlasts_an_outage --set on_timeout=fail --set node.name=a --set gres.name=b; }

test_an_outage_fails_no_check_that_names_its_node() { outlasts_an_outage --set on_timeout=fail --set gres.node=n1; }

test_an_outage_drains_nothing_without_a_controller_check() { outlasts_an_outage --set auto=false --set gres.name=a; }

test_a_bad_config_does_not_keep_a_ready_node_drained() {
    start_cluster
    on_head scontrol update NodeName=n1 State=DRAIN Reason='nodegate: from the last boot'
    echo 'not toml' >/etc/nodegate/nodegate.toml
    start_watched_slurmd
    eventually node_is IDLE
    eventually comment_is 'nodegate: config: *not toml*'
}

test_a_backup_in_standby_is_an_outage() {
    start_dns
    write_resolv_conf
    SLURM_CONF_LINES=SlurmctldTimeout=600
    write_slurm_conf
    sed -i '/^SlurmctldHost/i SlurmctldHost=primary(192.0.2.77)' /etc/head/slurm.conf
    start_munged
    start_on_head slurmctld slurmctld -D
    eventually logged slurmctld 'background mode'
    start hold nodegate hold --timeout 2 --set on_timeout=fail --set gres.name=a
    eventually logged hold 'still holding slurmd, since a late controller'
    throughout 2 is_running hold
}

test_the_reason_of_a_pending_reboot_survives() {
    rebootable_cluster 600
    halt slurmd
    start hold nodegate hold --set rdma.ports=1
    eventually comment_is 'nodegate: rdma*'
    on_head scontrol reboot nextstate=DOWN reason='swap DIMM "B2"' n1
    rdma_port mlx5_0 ACTIVE
    expect_end hold 0
    comment_is ''
    reason_is 'swap DIMM "B2"'
    node_has REBOOT_REQUESTED
}

# returns_on_a_wrong_clock: the hold passes SlurmdTimeout, with the node's clock a minute ahead.
returns_on_a_wrong_clock() {
    SLURM_CONF_LINES=$'SlurmdTimeout=6\nReturnToService=0'
    idle_node_without_slurmd
    late_clock -60 -DCLOCK_GETTIME
    start hold "${SKEWED[@]}" nodegate hold --set rdma.ports=1
    eventually reason_is 'Not responding'
    rdma_port mlx5_0 ACTIVE
    expect_end hold 0
    logged hold 'returned the node to service'
    start_slurmd
    eventually node_is IDLE
}

test_a_wrong_clock_does_not_leave_the_node_down() { returns_on_a_wrong_clock; }

test_a_slurmd_that_died_of_the_same_cause_is_started_again() {
    start_cluster
    gate_config 2
    script /usr/local/bin/needs-fabric 'grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state'
    install_drop_in hold
    unit_file slurmd.service.d/z.conf '[Service]' ExecStartPre=/usr/local/bin/needs-fabric
    boot_systemd slurmd.service
    eventually unit_is slurmd failed
    is_drained_for rdma
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    eventually is_at_rest
}

test_a_hold_that_is_killed_is_started_again() {
    start_cluster
    gate_config 600
    install_drop_in hold
    boot_systemd slurmd.service
    eventually comment_is 'nodegate: rdma*'
    in_systemd kill -KILL "$(in_systemd systemctl show --value --property=ControlPID slurmd)"
    eventually journal_has 'the hold was killed; starting slurmd.service'
    eventually unit_is slurmd activating
    is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    eventually comment_is ''
}

test_a_refused_slurmd_is_not_started_again() {
    start_cluster
    gate_config 2 'on_timeout = "fail"'
    install_drop_in hold
    boot_systemd slurmd.service
    eventually unit_is slurmd failed
    rdma_port mlx5_0 ACTIVE
    throughout 5 unit_is slurmd failed
}

test_the_disable_file_ends_the_metrics_of_a_hold() {
    start hold nodegate hold
    eventually grep -sx 'nodegate_holding 1' $METRICS
    stop hold
    touch /etc/nodegate/disable
    nodegate hold
    grep -x 'nodegate_holding 0' $METRICS
    grep -x 'nodegate_hold_decision{decision="exempt"} 1' $METRICS
    expect 0 'slurmd was not held: /etc/nodegate/disable exists' nodegate status
}

test_a_node_that_is_ready_but_for_a_crash_returns_once_that_is_forgiven() {
    idle_node_without_slurmd
    unplanned_boot
    gate_config 2
    start_watched_slurmd
    eventually reason_is 'nodegate: rdma*; unexpectedly rebooted'
    rdma_port mlx5_0 ACTIVE
    eventually reason_is 'nodegate: ready, *; unexpectedly rebooted'
    gate_config 2 'resume_reasons = ["Node unexpectedly rebooted"]'
    eventually node_is IDLE
}

test_slurms_own_cause_shows_after_an_invalid_registration() {
    NODE_KEYS+=' TmpDisk=4000000000'
    start_cluster
    gate_config 2 '[slurmd]' 'required = false'
    start_watched_slurmd
    eventually node_has INVALID_REG
    rdma_port mlx5_0 ACTIVE
    eventually reason_is '*Low TmpDisk*'
    eventually comment_is ''
}

test_what_was_written_under_a_wrong_host_name_is_withdrawn() {
    SLURM_CONF_LINES="NodeName=n2 NodeAddr=$HEAD_IP Port=6900"
    start_cluster
    copy_config_to_node
    start_on_head other slurmd -D -N n2
    eventually says 'State=IDLE ' on_head scontrol show node n2
    on_head scontrol update NodeName=n2 Comment=rack4
    hostname n2
    start_gated_slurmd --set rdma.ports=1
    eventually says 'NOT_RESPONDING.*Comment=nodegate' on_head scontrol show node n2
    hostname n1
    eventually says 'State=IDLE .*Comment=rack4' on_head scontrol show node n2
    eventually comment_is 'nodegate: rdma*'
}

keeps_any_comment() {
    local comment
    start_cluster
    on_head scontrol update NodeName=n1 Extra=1
    for comment in $'caf\xe9' $'rack 4\n   Owner=x\n   Extra=2'; do
        on_head scontrol update NodeName=n1 Comment="$comment"
        rdma_port mlx5_0 INIT
        rm -f /run/nodegate/released
        start hold nodegate hold --set rdma.ports=1
        eventually says '^nodegate: rdma' on_head sinfo --noheader --Format=Comment:20
        rdma_port mlx5_0 ACTIVE
        expect_end hold 0
        cmp <(on_head sinfo --noheader --Format=Comment:0) <<<"$comment"
    done
}

test_a_comment_in_any_form_is_kept() { keeps_any_comment; }

test_a_comment_in_any_form_is_kept_without_the_library() {
    hide_slurms_library
    keeps_any_comment
    grep -e '--oneliner show node' /tmp/scontrol-calls
}

test_a_wrong_clock_does_not_matter_without_the_library() {
    hide_slurms_library
    returns_on_a_wrong_clock
    grep 'show config' /tmp/scontrol-calls
}

test_a_watch_without_the_library_does_not_read_all_records() {
    hide_slurms_library
    start_cluster
    gate_config 2
    start_watched_slurmd
    eventually node_is 'IDLE\+DRAIN'
    : >/tmp/scontrol-calls
    on_head scontrol update NodeName=n1 State=RESUME
    eventually is_drained_for rdma
    expect 1 '^$' grep 'show node' /tmp/scontrol-calls
}
