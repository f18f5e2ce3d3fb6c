# The `drain` policy with each of its exceptions, and `nodegate recover`.
# shellcheck shell=bash disable=SC2034 # The lab shares these variables.

NO_FABRIC=(--set rdma.ports=1 --timeout 2)

test_a_late_node_is_drained_and_returns_by_itself() {
    idle_node_without_slurmd
    on_head scontrol update NodeName=n1 Comment=rack4
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually node_has NOT_RESPONDING
    submit true
    start recover nodegate recover
    eventually node_is 'IDLE\+DRAIN'
    expect 0 '^nodegate: rdma: 0 of 1 port active' on_head sinfo -R --noheader --format=%E
    comment_is rack4
    expect_json '.decision == "drained"' cat /run/nodegate/status.json
    throughout 2 job_is 1 PENDING
    rdma_port mlx5_0 ACTIVE
    expect_end recover 0
    eventually job_is 1 COMPLETED
}

test_a_failed_check_drains_at_once_through_the_plugin() {
    script /usr/local/bin/health 'test -e /tmp/mended'
    plugstack optional command.run=/usr/local/bin/health command.fail_on=1 timeout=7d
    start_cluster
    submit true
    start_slurmd
    eventually node_is 'IDLE\+DRAIN'
    expect 3 'timed out: command: .* exited with 1' nodegate recover --timeout 3
    job_is 1 PENDING
    touch /tmp/mended
    expect_json '.outcome == "resumed" and .state == "ready"' nodegate recover --json
    eventually job_is 1 COMPLETED
}

test_a_drain_from_the_last_boot_is_lifted() {
    start_cluster
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually node_is 'IDLE\+DRAIN'
    unplanned_boot
    rdma_port mlx5_0 ACTIVE
    start_gated_slurmd "${NO_FABRIC[@]}"
    start recover nodegate recover
    eventually node_is IDLE
}

test_a_missing_gpu_keeps_slurmd_held_and_the_hold_lifts_its_drain() {
    gpu_cluster gpu:2
    mkdir /etc/head
    echo 'Name=gpu File=/dev/gpu[0-1]' >/etc/head/gres.conf
    devices /dev/gpu0
    start_cluster
    submit --gres=gpu:2 true
    start_gated_slurmd --timeout 2
    eventually reason_is 'nodegate: gres: 1 of 2 device files*'
    throughout 2 is_unregistered
    devices /dev/gpu1
    eventually job_is 1 COMPLETED
    logged slurmd 'returned the node to service'
    comment_is ''
}

test_an_absence_past_slurmd_timeout_leaves_stock_slurmd_down() {
    SLURM_CONF_LINES=$'SlurmdTimeout=3\nReturnToService=0'
    idle_node_without_slurmd
    eventually reason_is 'Not responding'
    start_slurmd
    eventually node_is DOWN
    expect 0 'leaving the node out of service.*Not responding' nodegate recover
    node_is DOWN
}

test_a_hold_past_slurmd_timeout_ends_in_service() {
    SLURM_CONF_LINES=$'SlurmdTimeout=6\nReturnToService=0'
    idle_node_without_slurmd
    start_gated_slurmd --set rdma.ports=1
    eventually reason_is 'Not responding'
    submit true
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_not_responding_gives_way_to_the_real_cause() {
    SLURM_CONF_LINES=$'SlurmdTimeout=3\nReturnToService=0'
    idle_node_without_slurmd
    eventually reason_is 'Not responding'
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually node_is 'DOWN\+DRAIN'
    reason_is 'nodegate: rdma*'
    rdma_port mlx5_0 ACTIVE
    nodegate recover
    eventually node_is IDLE
}

test_an_operators_drain_is_never_touched() {
    idle_node_without_slurmd
    on_head scontrol update NodeName=n1 State=DRAIN Reason='bad DIMM'
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually logged slurmd 'the node is out of service already'
    rdma_port mlx5_0 ACTIVE
    expect 0 'leaving the node out of service.*bad DIMM' \
        nodegate recover --set 'resume_reasons=Node unexpectedly rebooted'
    node_is 'IDLE\+DRAIN'
    reason_is 'bad DIMM'
    comment_is ''
}

test_an_operator_can_take_over_our_drain() {
    start_cluster
    start_gated_slurmd "${NO_FABRIC[@]}"
    start recover nodegate recover
    eventually logged recover 'waiting to recover: rdma'
    on_head scontrol update NodeName=n1 State=DRAIN Reason='cable on order'
    expect_end recover 0
    reason_is 'cable on order'
}

test_a_down_node_that_registration_would_return_stays_held() {
    SLURM_CONF_LINES=ReturnToService=2
    idle_node_without_slurmd
    on_head scontrol update NodeName=n1 State=DOWN Reason='bad DIMM'
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually logged slurmd 'not draining the node: its reason is an operator'
    throughout 2 not logged slurmd 'slurmd started'
    reason_is 'bad DIMM'
}

test_a_pending_reboot_is_not_cancelled() {
    rebootable_cluster 600
    on_head salloc --no-shell
    on_head scontrol update NodeName=n1 State=DRAIN Reason='nodegate: rdma: 0 of 1 port active'
    on_head scontrol reboot n1
    expect 1 'a reboot is pending' nodegate recover --timeout 3
    node_has DRAIN
    node_has REBOOT_REQUESTED
}

test_a_new_dynamic_node_is_held_with_nothing_to_drain() {
    SLURM_CONF_LINES=MaxNodeCount=4
    start_cluster
    start slurmd bash -c "nodegate hold ${NO_FABRIC[*]} -- -Z -N d1 && exec slurmd -D -Z -N d1"
    eventually logged slurmd 'not draining the node: the controller has no record of it'
    expect 1 'not found' on_head scontrol show node d1
    node_is 'UNKNOWN[^ ]*'
    comment_is ''
    rdma_port mlx5_0 ACTIVE
    eventually says 'State=IDLE' on_head scontrol show node d1
}

test_a_controller_outage_drains_nothing() {
    start_dns
    write_resolv_conf
    start_gated_slurmd --timeout 3
    eventually logged slurmd 'still holding slurmd, since a late controller'
    start_controller
    eventually node_is IDLE
    not logged slurmctld DRAIN
}

test_slurmd_stays_held_until_the_drain_is_recorded() {
    idle_node_without_slurmd
    copy_config_to_node
    stop slurmctld
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually logged slurmd 'cannot tell the controller about the hold'
    not logged slurmd 'slurmd started'
    start_on_head slurmctld slurmctld -D
    eventually node_is 'IDLE\+DRAIN'
}

test_a_low_gres_count_is_cleared_on_request() {
    gpu_cluster gpu:1
    start_cluster
    copy_config_to_node
    start_slurmd
    eventually node_has INVALID_REG
    expect 0 'leaving the node out of service' nodegate recover
    start recover nodegate recover --set 'resume_reasons=gres/gpu count'
    eventually logged recover 'waiting to recover: gres'
    devices /dev/gpu0
    echo 'Name=gpu File=/dev/gpu0' >/etc/slurm/gres.conf
    expect_end recover 0
    expect 0 '^0$' on_head srun --quiet --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES
}

test_recover_ends_on_a_node_that_takes_a_future_record() {
    NODE_KEYS="$(slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*') State=FUTURE"
    start_cluster
    start slurmd bash -c 'nodegate hold -- -F && exec slurmd -D -F'
    eventually is_registered
    expect 0 'in service' nodegate recover --timeout 5
}
