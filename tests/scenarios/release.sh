# The nodes that `release` resumes by itself, warnings, and `release --check`. The rest is in fleet.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

WARNING='nodegate: gpu: 7 of 8 [expects gpu:nvidia=8] (only a warning) | rack 4'

crash_and_come_back() {
    unplanned_boot
    start_slurmd
    eventually node_is DOWN
}

test_a_node_that_slurm_set_down_after_a_power_cut_returns() {
    idle_node_without_slurmd
    crash_and_come_back
    submit true
    expect_json '.ready == 1' on_head nodegate fleet --json
    expect 0 'Released n1\. That has taken effect' on_head nodegate release n1
    eventually job_is 1 COMPLETED

    # Slurm 24.11 keeps what nodegate has left there, in place of its own reason.
    eventually node_is IDLE
    on_head scontrol update NodeName=n1 Reason="none; an earlier one was nodegate's" Comment="$WARNING"
    crash_and_come_back
    expect_json '[.groups[].check] == ["gpu", "ready"]' on_head nodegate fleet --json
    expect_json '.resumed == "n1"' on_head nodegate release --check ready --json
    eventually node_is IDLE
    [[ $(node_line Comment) == "$WARNING" ]]
}

test_a_warning_is_listed_and_kept_on_a_node_that_slurm_refuses() {
    NODE_KEYS+=' RealMemory=99999999'
    start_cluster
    on_head scontrol update NodeName=n1 Comment="$WARNING"
    expect 0 'Left as they are.*: n1' on_head nodegate release n1
    start_slurmd
    eventually node_has INVALID_REG
    expect_json '.warned == 1 and (.groups | map([.check, .example])) == [["gpu", "7 of 8"]]' on_head nodegate fleet --json
    expect 1 'Refused.*n1: Low RealMemory' on_head nodegate release --check gpu
    [[ $(node_line Comment) == "$WARNING" ]]
}

test_a_release_for_a_check_goes_to_that_group_alone() {
    SLURM_CONF_LINES='NodeName=m[1-4] NodeAddr=192.0.2.[21-24]'
    start_controller
    on_head scontrol update 'NodeName=m[1-2]' State=DRAIN Reason='nodegate: mount:/a: hung'
    on_head scontrol update NodeName=m3 State=DRAIN Reason='nodegate: gpu, mount:/a: lost; mount:/a: hung'
    on_head scontrol update NodeName=m4 State=DRAIN Reason='nodegate: gpu: lost'
    expect 2 'required' on_head nodegate release
    expect 0 'No node is out of service for that check' on_head nodegate release --check mount:/b
    expect_json '[.released, .untouched] == ["m1", "m4"]' on_head nodegate release --check mount:/a m1,m4 --json
    expect_json '[.released, .untouched, .kept_out["it also fails gpu"]] == ["m[1-3]", "", "m3"]' \
        on_head nodegate release --check mount:/a --json
    expect 0 '^nodegate: released for "mount:/a" by root at ' on_head sinfo --noheader --nodes=m3 --Format=Comment:0
    expect 1 'Released m4.*Refused.*m3: it has yet to read' on_head nodegate release --check gpu
}

test_a_node_reads_a_release_for_its_check() {
    watched_rails drain
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    expect 0 'Released n1' on_head nodegate release --check rdma
    eventually node_is IDLE
    eventually says 'ready +rdma .*1 port active' nodegate status
}

groups_are() { [[ $(on_head nodegate fleet --json | jq -c '[.groups[] | select(.drained == 1).check] | sort') == "$1" ]]; }

test_a_node_stays_out_for_its_other_check() {
    touch /run/mark
    watched_rails drain '[file]' 'name = "mark"' 'path = "/run/mark"'
    rdma_port mlx5_1 DOWN
    rm /run/mark
    eventually groups_are '["mark","rdma"]'
    expect 0 'it also fails mark' on_head nodegate release --check rdma
    eventually says 'ready +rdma .*1 port active' nodegate status
    throughout 3 node_has DRAIN
    touch /run/mark
    eventually node_is IDLE
}

test_a_release_is_for_no_further_port() {
    watched_rails drain
    rdma_port mlx5_1 INIT
    eventually node_has DRAIN
    on_head nodegate release n1
    eventually node_is IDLE
    throughout 3 node_is IDLE
    rdma_port mlx5_0 DOWN
    eventually node_has DRAIN
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
}
