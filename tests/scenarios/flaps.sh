# Failures that are each shorter than the grace.
# shellcheck shell=bash

rdma_is() { status_is ".checks[] | select(.name == \"rdma\") | .state == \"$1\""; }

flap() {
    rdma_port mlx5_1 DOWN
    eventually rdma_is waiting
    rdma_port mlx5_1 ACTIVE
    eventually rdma_is ready
}

test_a_rail_that_keeps_failing_is_drained_and_returns_once_it_is_steady() {
    GRACE='"1h"' SETTLE=5 watched_rails drain
    flap
    flap
    node_is IDLE
    has_metric 'check_recent_failures{check="rdma",kind="rdma",source="guess"} 2'
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma: 1 of 2 ports active; mlx5_1/1 has no link*; it has failed 3 or more times in 10 minutes*'
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
}

test_a_site_can_turn_that_off() {
    GRACE='"1h"' watched_rails drain 'watch_flaps = 0'
    for _ in 1 2 3 4; do flap; done
    watch_is '.drains == 0'
}

# carrier_changes DEVICE COUNT
carrier_changes() { attributes "/sys/class/infiniband/$1/device/net/ib${1#*_}" "carrier_changes=$2"; }

test_a_link_that_fails_between_two_looks_is_drained_unless_it_is_not_used() {
    for rail in 0 1 2; do carrier_changes "mlx5_$rail" 41; done
    GRACE='"1h"' watched_rails drain
    carrier_changes mlx5_2 91
    carrier_changes mlx5_0 45
    carrier_changes mlx5_1 45
    eventually status_is '.checks[] | select(.name == "rdma") | .recent_failures >= 2'
    throughout 2 node_is IDLE
    carrier_changes mlx5_1 47
    eventually reason_is 'nodegate: rdma: mlx5_1/1 has lost its link 3 or more times in 10 minutes*'
    expect 1 'mlx5_1/1 has lost its link' nodegate check
    eventually node_is IDLE
}

test_the_kernel_counts_the_flaps_of_a_real_interface() {
    ip link add data0 up type veth peer name far0
    ip link set far0 up
    ip address add 198.51.100.7/24 dev data0
    GRACE='"1h"' watched_rails drain '[network]' 'interface = "data0"'
    # shellcheck disable=SC2154 # lab.sh declares it.
    kill -STOP "${pids[watch]}"
    for _ in 1 2 3; do
        ip link set far0 down
        ip link set far0 up
    done
    kill -CONT "${pids[watch]}"
    eventually reason_is 'nodegate: network: data0 has lost its link 3 or more times*'
}
