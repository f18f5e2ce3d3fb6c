# Power saving, and a node that nodegate has drained.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# By name, since Slurm 22.05 may hide a cloud node from a list.
state_matches() { says "$1" on_head sinfo --noheader --nodes=n1 --Format=StateComplete:0; }

is_off_and_free() { state_matches powered_down && not state_matches 'drain|fail|^down'; }

boot_cloud_node() {
    eventually test -e /tmp/power
    new_boot
    start_gated_slurmd
    start watch nodegate watch
}

# A cloud node in service, whose SuspendProgram kills all of nodegate and slurmd at once.
watched_cloud_node() {
    watch_config drain '[rdma]' 'ports = 2'
    rails
    cloud_cluster 120
    on_head scontrol update NodeName=n1 State=POWER_UP
    boot_cloud_node
    script /usr/local/bin/power-off 'rm -f /tmp/power' "kill -KILL ${pids[watch]} ${pids[slurmd]}"
    eventually is_at_rest
}

lose_a_rail() {
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma*'
}

# a_job_powers_it_up_and_waits_for_the_rail JOB
a_job_powers_it_up_and_waits_for_the_rail() {
    boot_cloud_node
    eventually comment_is 'nodegate: rdma*since*'
    job_is "$1" CONFIGURING
    rdma_port mlx5_1 ACTIVE
    eventually job_is "$1" COMPLETED
    eventually comment_is ''
}

ON_A_WHOLE_NODE='grep ACTIVE /sys/class/infiniband/mlx5_1/ports/1/state'

test_a_drained_node_whose_power_is_cut_at_suspend_time_is_woken_by_a_job() {
    SUSPEND_TIME=40 watched_cloud_node
    lose_a_rail
    submit "$ON_A_WHOLE_NODE"
    eventually has_ended watch
    not test -e /var/log/lab/job-1
    a_job_powers_it_up_and_waits_for_the_rail 1
}

test_a_partitions_suspend_time_counts_and_fleet_still_shows_the_cause() {
    SLURM_CONF_LINES='PartitionName=cloud Nodes=ALL SuspendTime=40'
    watched_cloud_node
    lose_a_rail
    eventually has_ended watch
    eventually is_off_and_free
    expect_json '.warned == 1 and .groups[0].check == "rdma"' on_head nodegate fleet --json
}

test_an_operators_power_down_of_a_node_that_is_drained_with_a_job() {
    watched_cloud_node
    long_job
    lose_a_rail
    node_has FAIL
    on_head scontrol update NodeName=n1 State=POWER_DOWN
    eventually not node_has FAIL
    submit "$ON_A_WHOLE_NODE"
    touch /tmp/finish
    eventually has_ended watch
    job_is 1 COMPLETED
    a_job_powers_it_up_and_waits_for_the_rail 2
}

test_an_orderly_stop_lifts_what_a_forced_power_down_has_left() {
    SUSPEND_TIMEOUT=20 watched_cloud_node
    long_job
    lose_a_rail
    halt watch
    script /usr/local/bin/power-off 'rm -f /tmp/power'
    on_head scontrol update NodeName=n1 State=POWER_DOWN_FORCE
    eventually not test -e /tmp/power
    node_has FAIL
    stop slurmd
    "${ON_NODE[@]}" nodegate stopped
    state_matches powering_down
    not state_matches 'drain|fail'
    on_head scancel 1
    submit "$ON_A_WHOLE_NODE"
    a_job_powers_it_up_and_waits_for_the_rail 2
}

test_an_operators_drain_outlasts_the_suspension() {
    SUSPEND_TIME=40 watched_cloud_node
    lose_a_rail
    on_head scontrol update NodeName=n1 State=DRAIN Reason=fan
    eventually has_ended watch
    "${ON_NODE[@]}" nodegate stopped
    eventually node_has POWERED_DOWN
    expect 0 'may stay out of service.*n1: fan' on_head nodegate release n1
    node_has DRAIN
    reason_is fan
}

test_a_node_that_slurm_never_suspends_is_left_on() {
    SLURM_CONF_LINES=SuspendExcParts=main
    SUSPEND_TIME=20 watched_cloud_node
    lose_a_rail
    throughout 20 not state_matches power
    rdma_port mlx5_1 ACTIVE
    eventually node_is 'IDLE\+CLOUD'
}

test_fleet_lists_and_release_returns_a_node_that_is_off_under_our_drain() {
    SLURM_CONF_LINES='NodeName=c[1-3] State=CLOUD'
    PRIVATE_DATA='' cloud_cluster 120
    on_head scontrol update 'NodeName=n1,c[1-2]' State=DRAIN Reason='nodegate: rdma: 1 of 2' Comment='rack 4'
    on_head scontrol update NodeName=c2 State=DRAIN Reason='nodegate: rdma, gpu: 1 of 2; gpu: lost'
    submit --nodelist=n1 true
    expect_json '[.total, .drained, .groups[0].nodes] == [4, 3, "c[1-2],n1"]' on_head nodegate fleet --json
    not test -e /tmp/power
    expect_json '[.resumed, .refused] == ["c1,n1", {"it also fails gpu": "c2"}]' \
        on_head nodegate release --check rdma --json
    eventually test -e /tmp/power
    comment_is 'rack 4'
    expect 0 'Released c2\. That has taken effect\..*Left as they are.*: c3' on_head nodegate release 'c[2-3]'
    expect_json '.groups == []' on_head nodegate fleet --json
}

test_release_returns_a_node_that_was_held_past_resume_timeout() {
    watch_config drain '[rdma]'
    cloud_cluster 15
    on_head scontrol update NodeName=n1 State=POWER_UP
    boot_cloud_node
    eventually reason_is 'ResumeTimeout reached'
    halt slurmd watch
    expect_json '.drained == 1' on_head nodegate fleet --json
    eventually not test -e /tmp/power
    expect_json '.resumed == "n1"' on_head nodegate release n1 --json
    submit true
    eventually test -e /tmp/power
}
