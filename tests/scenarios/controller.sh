# A controller is there when it serves this node, and a refusal is explained.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# A cluster in which the node has a munged of its own, which the scenario starts.
cluster_with_two_mungeds() {
    separate_credentials
    start_dns
    write_resolv_conf
    write_slurm_conf
    mungekey --create --keyfile=/etc/head/munge.key
    start_on_head head-munged munged --foreground --force --key-file=/etc/head/munge.key
    eventually on_head test -S /run/munge/munge.socket.2
    start_slurmctld
}

# nodes_munged KEY [RUNNER...]
nodes_munged() {
    [[ ! -v pids[munged] ]] || stop munged
    start munged "${@:2}" munged --foreground --force --key-file="$1"
    eventually test -S /run/munge/munge.socket.2
}

test_a_wrong_munge_key_is_told_from_a_wrong_clock() {
    cluster_with_two_mungeds
    mungekey --create --keyfile=/root/other.key
    nodes_munged /root/other.key
    start hold nodegate hold
    eventually logged hold "controller waiting: .*refuses this node's munge key"
    expect 1 "refuses this node's munge key" nodegate check
    local seconds
    for seconds in 3600 -900; do
        stop hold
        late_clock "$seconds"
        nodes_munged /etc/head/munge.key "${SKEWED[@]}"
        start hold nodegate hold
        eventually logged hold "controller waiting: .*clock is too far from the controller's"
    done
    nodes_munged /etc/head/munge.key
    expect_end hold 0
    logged hold 'munge ready'
}

test_with_a_local_file_a_wrong_key_or_clock_is_a_warning() {
    cluster_with_two_mungeds
    copy_config_to_node
    mungekey --create --keyfile=/root/other.key
    nodes_munged /root/other.key
    expect 0 "warning: munge: .*refuses this node's munge key" nodegate check
    expect 1 "controller +the controller refuses this node's munge key" nodegate check --set controller.name=controller
    late_clock 3600
    nodes_munged /etc/head/munge.key "${SKEWED[@]}"
    expect 0 'warning: munge: .*clock is too far' nodegate check
}

test_with_a_local_file_a_late_munged_is_still_tried_on_the_controller() {
    cluster_with_two_mungeds
    copy_config_to_node
    mungekey --create --keyfile=/root/other.key
    start wait nodegate wait
    eventually logged wait 'munge waiting: munged does not answer'
    nodes_munged /root/other.key
    expect_end wait 0
    logged wait "refuses this node's munge key"
    start_slurmd
    start recover nodegate recover
    eventually logged recover "refuses this node's munge key"
}

test_a_wrong_slurm_key_is_told_from_a_wrong_clock() {
    auth_slurm
    start_cluster
    head -c 1024 /dev/urandom >/etc/slurm/slurm.key
    start hold nodegate hold
    eventually logged hold "controller waiting: .*refuses this node's slurm.key"
    stop hold
    cp /etc/head/slurm.key /etc/slurm/
    late_clock 900
    start hold "${SKEWED[@]}" nodegate hold
    eventually logged hold "controller waiting: .*clock is too far from the controller's"
}

test_a_port_that_accepts_and_does_not_serve_is_no_controller() {
    start_cluster
    kill -STOP "${pids[slurmctld]}"
    expect 1 'waiting +controller .*does not serve' nodegate check
    start_gated_slurmd
    throughout 3 not logged slurmd 'controller ready'
    kill -CONT "${pids[slurmctld]}"
    eventually node_is IDLE
}

test_a_late_munged_is_named_by_its_socket() {
    cluster_with_two_mungeds
    start_gated_slurmd
    eventually logged slurmd 'controller waiting: .*/run/munge/munge.socket.2'
    nodes_munged /etc/head/munge.key
    eventually node_is IDLE
}

test_a_config_server_that_does_not_resolve_is_named() {
    start_cluster
    start hold nodegate hold -- --conf-server gone,ctl
    eventually logged hold 'controller.*gone'
}

test_slurmds_own_fetch_outranks_our_reading_of_its_option() {
    start_cluster
    # Slurm reads the port with atoi, which wraps to 6817.
    expect 0 'warning: controller: slurmd overrules nodegate' \
        nodegate hold --timeout 20 --set on_timeout=fail -- --conf-server ctl:72353
    start_slurmd --conf-server ctl:72353
    eventually node_is IDLE
}

bytes_to_and_from_head() { ip -json -stats link show eth0 | jq '.[0].stats64 | .rx.bytes + .tx.bytes'; }

test_holding_and_draining_one_node_of_5000_moves_under_100_kb() {
    SLURM_CONF_LINES="NodeName=n[2-5000] NodeAddr=$(printf '192.0.2.99,%.0s' {3..5000})192.0.2.99 State=DOWN"
    start_cluster
    copy_config_to_node
    local before moved
    before=$(bytes_to_and_from_head)
    expect 0 'drain' nodegate hold --set rdma.ports=1 --timeout 5
    moved=$(($(bytes_to_and_from_head) - before))
    reason_is 'nodegate: rdma*'
    ((moved < 100000)) || fail "$moved bytes were moved"
    echo "$moved bytes"
}

test_a_scontrol_that_cannot_start_says_nothing_of_the_controller() {
    start_cluster
    rm /usr/bin/scontrol
    script /usr/bin/scontrol 'echo "scontrol: fatal: failed to initialize auth plugin" >&2; exit 1'
    expect 0 'warning: controller: whether the controller serves is not verified' nodegate check
}
