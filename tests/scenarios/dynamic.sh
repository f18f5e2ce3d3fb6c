# `slurmd -F`, which gets one of the controller's FUTURE records.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# record_says NODE PATTERN
record_says() { says "$2" on_head scontrol show node "$1"; }

# future_records [KEYS]: f1 and f2 fit this machine, and no record has its name.
future_records() {
    local keys
    keys=$(slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*')
    watch_config drain
    rails
    start_dns
    write_resolv_conf
    write_slurm_conf
    sed -i "s/^NodeName=n1 .*/NodeName=f[1-2] $keys State=FUTURE $*/" /etc/head/slurm.conf
    start_munged
    start_slurmctld
}

start_future_slurmd() { start slurmd bash -c 'nodegate hold -- -F && exec slurmd -D -F'; }

watched_as_f1() {
    start_future_slurmd
    start watch nodegate watch
    eventually record_says f1 'State=IDLE'
    eventually is_at_rest
}

# give_away NODE: as if it had been freed, and another machine had registered.
give_away() {
    on_head scontrol update "NodeName=$1" NodeHostName=other NodeAddr=192.0.2.99
}

test_the_record_is_drained_returned_and_marked_at_a_stop() {
    future_records
    watched_as_f1
    on_head sdiag --reset
    rdma_port mlx5_1 DOWN
    eventually says 'drained the node' cat /var/log/lab/watch
    not says 'REQUEST_NODE_INFO +\(' on_head sdiag
    record_says f1 'DRAIN.*Reason=nodegate: rdma'
    rdma_port mlx5_1 ACTIVE
    eventually not record_says f1 'DRAIN|NOT_RESPONDING'
    halt watch
    stop slurmd
    nodegate stopped
    record_says f1 NOT_RESPONDING
}

test_the_gres_of_the_record_are_watched() {
    SLURM_CONF_LINES=GresTypes=nic
    mkdir -p /etc/head
    devices /dev/nic{0,1}
    echo 'NodeName=f[1-2] Name=nic File=/dev/nic[0-1]' >/etc/head/gres.conf
    future_records Gres=nic:2
    watched_as_f1
    eventually says 'gres +ready' nodegate status
    rm /dev/nic1
    eventually record_says f1 'DRAIN.*Reason=nodegate: gres.*/dev/nic1'
}

test_a_record_that_has_gone_to_another_machine_is_left_alone() {
    future_records
    watched_as_f1
    give_away f1
    rdma_port mlx5_1 DOWN
    eventually logged watch 'the controller has no record of this node'
    stop slurmd
    nodegate stopped
    not record_says f1 'DRAIN|nodegate'
    not logged slurmctld 'update_node: node f1 state set'

    start_future_slurmd
    eventually record_says f2 'DRAIN.*Reason=nodegate: rdma'
    rdma_port mlx5_1 ACTIVE
    eventually not record_says f2 DRAIN
    not record_says f1 'DRAIN|nodegate'
}

test_the_record_is_found_without_slurms_library() {
    future_records
    hide_slurms_library
    watched_as_f1
    : >/tmp/scontrol-calls
    rdma_port mlx5_1 DOWN
    eventually record_says f1 'DRAIN.*Reason=nodegate: rdma'
    expect 1 '^$' grep 'show node' /tmp/scontrol-calls
}
