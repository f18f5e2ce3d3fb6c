# What a held node shows on the controller and in its status file.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

SITE_COMMENT='rack "4" | State=DOWN, 50%s'

full_test_jobs_fail_on_an_absent_slurmd_that_the_controller_thinks_idle() {
    idle_node_without_slurmd
    start_on_head srun srun true
    eventually logged srun 'Communication connection failure|Connection refused|revoked'
}

test_sinfo_shows_the_cause_and_jobs_wait() {
    idle_node_without_slurmd
    on_head scontrol update NodeName=n1 "Comment=$SITE_COMMENT"
    start_gated_slurmd --set rdma.ports=1
    eventually says '^idle\* +nodegate: rdma: 0 of 1 port active.* \| rack' \
        on_head sinfo --noheader --Format=StateCompact,Comment:300
    submit true
    start_on_head srun srun hostname
    throughout 3 job_is 1 PENDING
    is_running srun
    rdma_port mlx5_0 ACTIVE
    expect_end srun 0
    eventually job_is 1 COMPLETED
    comment_is "$SITE_COMMENT"
}

test_a_ready_node_does_not_call_the_controller() {
    start_cluster
    count_scontrol_calls
    start_gated_slurmd
    eventually is_registered
    not test -e /tmp/scontrol-calls
    expect_json '.format == 1 and .decision == "released" and .told_controller == false
        and .checks[0].name == "controller"' cat /run/nodegate/status.json
}

test_a_held_node_writes_twice() {
    idle_node_without_slurmd
    count_scontrol_calls
    start_gated_slurmd --set rdma.ports=1
    eventually comment_is 'nodegate: *'
    expect_json '.state == "waiting" and .decision == null and (.summary | startswith("rdma: 0 of 1"))' \
        cat /run/nodegate/status.json
    sleep 3
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    comment_is ''
    expect 0 '^2$' grep -c ^update /tmp/scontrol-calls
}

test_a_controller_that_hangs_does_not_keep_a_ready_node() {
    idle_node_without_slurmd
    copy_config_to_node
    start hold nodegate hold --set rdma.ports=1
    eventually comment_is 'nodegate: *'
    kill -STOP "${pids[slurmctld]}"
    rdma_port mlx5_0 ACTIVE
    expect_end hold 0
    logged hold 'cannot tell the controller that the hold has ended'
    kill -CONT "${pids[slurmctld]}"
    start_slurmd
    expect 0 'the node is in service' nodegate recover
    comment_is ''
}

test_a_hold_clears_up_after_one_that_was_killed() {
    idle_node_without_slurmd
    on_head scontrol update NodeName=n1 "Comment=$SITE_COMMENT"
    start hold nodegate hold --set rdma.ports=1
    eventually comment_is 'nodegate: *'
    halt hold
    rdma_port mlx5_0 ACTIVE
    nodegate hold --set rdma.ports=1
    comment_is "$SITE_COMMENT"
}

test_a_programs_output_stays_one_line_of_text() {
    idle_node_without_slurmd
    script /usr/local/bin/noisy 'printf "a\e[2J\n   State=IDLE\n\"; State=DOWN \xff | READY=1\""' 'exit 1'
    # shellcheck disable=SC2016 # Perl expands them.
    start systemd perl -MSocket -e '$| = 1; socket S, AF_UNIX, SOCK_DGRAM, 0;
        bind S, pack_sockaddr_un("\0notify"); print "listening\n";
        print "$_\n" while defined recv S, $_, 9999, 0'
    eventually logged systemd listening
    NOTIFY_SOCKET=@notify start_gated_slurmd --set command.run=/usr/local/bin/noisy --timeout 2
    local text='nodegate: command: *a\\u{1b}\[2J / State=IDLE / "; State=DOWN ? / READY=1"'
    eventually comment_is "$text (since *)"
    eventually reason_is "$text"
    eventually node_is 'IDLE\+DRAIN'
    logged systemd '^STATUS=nodegate: command: .*READY=1"$'
    expect 1 '^$' grep -Ev '^(listening|STATUS=.*|EXTEND_TIMEOUT_USEC=[0-9]+)$' /var/log/lab/systemd
}

test_a_bare_allocation_is_not_held() {
    start_cluster
    start_slurmd
    eventually node_is IDLE
    on_head salloc --no-shell
    local policy
    for policy in drain fail; do
        stop slurmd
        rm -rf /run/nodegate
        start_gated_slurmd --set rdma.ports=1 --timeout 0 --set on_timeout=$policy
        eventually logged slurmd 'a job holds the node, and may still be alive; drained the node'
        expect 0 '^n1$' on_head srun --jobid=1 hostname
        node_is 'ALLOCATED\+FAIL'
    done
}

test_timers_that_disagree_draw_a_warning() {
    cloud_cluster 60
    copy_config_to_node
    expect 0 'warning: timeout=5m does not fit in ResumeTimeout=60' nodegate check
    expect 0 'warning: timeout=10m does not fit in SlurmdTimeout=300' nodegate hold --timeout 10m
    expect_json '.state == "ready" and .warnings == []' nodegate check --json --timeout 50
    echo 'PartitionName=patient Nodes=n[1-2] ResumeTimeout=900' >>/etc/slurm/slurm.conf
    expect_json '.state == "ready" and .warnings == []' nodegate check --json
}

test_a_guess_ends_before_slurm_gives_up() {
    SLURM_CONF_LINES=SlurmdTimeout=18
    idle_node_without_slurmd
    echo 'gpfs0 /a gpfs noauto' >/etc/fstab
    start_gated_slurmd --set guess_timeout=1h --timeout 1h
    eventually logged slurmd 'mount:/a: no longer waited for'
    eventually node_is IDLE
}

test_a_refused_hold_does_not_hide_a_later_allocation() {
    idle_node_without_slurmd
    expect 1 'must not start' nodegate hold --set rdma.ports=1 --timeout 2 --set on_timeout=fail
    start_slurmd
    on_head salloc --no-shell
    stop slurmd
    expect 0 'a job holds the node' nodegate hold --set rdma.ports=1 --timeout 20 --set on_timeout=fail
}

test_a_node_without_sinfo_still_puts_the_comment_back() {
    start_cluster
    rm /usr/bin/sinfo
    start_gated_slurmd --set rdma.ports=1
    eventually comment_is 'nodegate: *'
    rdma_port mlx5_0 ACTIVE
    expect 0 'the node is in service' nodegate recover --timeout 60
    comment_is ''
}
