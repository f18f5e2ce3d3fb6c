# Planned and unplanned reboots, and the power cycles of a cloud node.
# shellcheck shell=bash disable=SC2034 # The lab shares these variables.

NO_FABRIC=(--set rdma.ports=1 --timeout 2)
FORGIVE=(--set 'resume_reasons=Node unexpectedly rebooted')

test_a_cloud_node_runs_its_job_after_a_hold_in_each_of_two_power_cycles() {
    cloud_cluster 120
    local job
    for job in 1 2; do
        rdma_port mlx5_0 INIT
        submit 'grep ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state'
        eventually test -e /tmp/power
        new_boot
        start_gated_slurmd --set rdma.ports=1
        eventually comment_is 'nodegate: rdma*'
        job_is $job CONFIGURING
        rdma_port mlx5_0 ACTIVE
        eventually job_is $job COMPLETED
        comment_is ''
        power_down
    done
}

test_a_cloud_node_that_never_got_ready_can_be_powered_up_again() {
    cloud_cluster 15
    on_head scontrol update NodeName=n1 State=POWER_UP
    eventually test -e /tmp/power
    new_boot
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually logged slurmd 'not draining the node: Slurm never powers up'
    eventually reason_is 'ResumeTimeout reached'
    halt slurmd
    not node_has DRAIN
    # What any failed power-up needs, and many a ResumeFailProgram does.
    on_head scontrol update NodeName=n1 State=RESUME
    eventually not test -e /tmp/power
    rdma_port mlx5_0 ACTIVE
    submit true
    eventually test -e /tmp/power
    new_boot
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually job_is 1 COMPLETED
}

test_a_requested_reboot_that_is_held_returns_to_service() {
    rebootable_cluster 120
    scontrol_reboot ASAP
    submit true
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually logged slurmd 'not draining the node: a reboot is under way'
    node_has REBOOT_ISSUED
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_after_reboot_asap_an_unready_node_runs_no_job() {
    SLURM_CONF_LINES=ReturnToService=2
    rebootable_cluster 15
    scontrol_reboot ASAP
    submit true
    start_gated_slurmd "${NO_FABRIC[@]}"
    start recover nodegate recover
    eventually logged slurmd 'drained the node'
    eventually logged recover 'waiting to recover: rdma'
    reason_is 'nodegate: rdma*'
    throughout 2 job_is 1 PENDING
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_a_reboot_that_the_hold_made_time_out_is_cleared() {
    rebootable_cluster 15
    scontrol_reboot reason=upgrade
    submit true
    start_gated_slurmd --set rdma.ports=1
    eventually reason_is 'upgrade*reboot timed out'
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_a_reboot_into_down_stays_down() {
    rebootable_cluster 15
    scontrol_reboot nextstate=DOWN reason=repair
    start_gated_slurmd --set rdma.ports=1
    eventually reason_is 'repair*reboot timed out'
    rdma_port mlx5_0 ACTIVE
    start recover nodegate recover
    expect_end recover 0
    node_has DOWN
}

test_an_unplanned_reboot_stays_down_unless_the_site_lists_it() {
    idle_node_without_slurmd
    unplanned_boot
    start_gated_slurmd --set rdma.ports=1
    eventually comment_is 'nodegate: rdma*'
    rdma_port mlx5_0 ACTIVE
    start recover nodegate recover
    expect_end recover 0
    node_is DOWN
    reason_is 'Node unexpectedly rebooted'
    start recover nodegate recover "${FORGIVE[@]}"
    expect 0 '^n1$' on_head srun --quiet hostname
}

test_a_drain_does_not_hide_an_unplanned_reboot() {
    idle_node_without_slurmd
    unplanned_boot
    start_gated_slurmd "${NO_FABRIC[@]}"
    eventually reason_is 'nodegate: rdma*; unexpectedly rebooted'
    rdma_port mlx5_0 ACTIVE
    start recover nodegate recover
    expect_end recover 0
    node_has DRAIN
    start recover nodegate recover "${FORGIVE[@]}"
    expect 0 '^n1$' on_head srun --quiet hostname
}

test_an_operators_drain_outlasts_a_reboot_with_a_long_hold() {
    SLURM_CONF_LINES=ReturnToService=2
    rebootable_cluster 25
    on_head scontrol update NodeName=n1 State=DRAIN Reason='bad DIMM'
    scontrol_reboot
    start_gated_slurmd --set rdma.ports=1
    eventually node_is 'IDLE\+DRAIN'
    reason_is 'bad DIMM*'
    comment_is 'nodegate: rdma*'
}

test_a_reboot_into_down_outranks_our_own_drain() {
    rebootable_cluster 15
    on_head scontrol update NodeName=n1 State=DRAIN Reason='nodegate: rdma: 0 of 1 port active'
    scontrol_reboot nextstate=DOWN
    start_gated_slurmd --set rdma.ports=1
    eventually reason_is '*reboot timed out'
    rdma_port mlx5_0 ACTIVE
    start recover nodegate recover
    expect_end recover 0
    node_has DOWN
}
