# What the command prints, and how it exits.
# shellcheck shell=bash

two_checks() {
    printf 'auto = false\n[network]\n[[rdma]]\nname = "rails"\n' >/etc/nodegate/nodegate.toml
    rdma_port mlx5_0 INIT
}

test_check_prints_a_table_or_json() {
    two_checks
    expect 1 $'^ready    network  eth0 has 192.0.2.11\nwaiting  rails    0 of 1' nodegate check
    expect_json '.state == "waiting" and (.summary | startswith("rails: 0 of 1"))
        and [.checks[] | [.name, .kind, .state, (.ready_after_ms | type)]]
            == [["network", "network", "ready", "number"], ["rails", "rdma", "waiting", "null"]]' \
        nodegate check --json
    expect 0 'The node is ready' nodegate check --only network
    expect 0 '\(optional\) 0 of 1' nodegate check --set rdma.required=false
}

test_one_file_serves_a_mixed_cluster() {
    printf 'auto = false\n[rdma]\nnodes = "gpu[001-128]"\n' >/etc/nodegate/nodegate.toml
    expect 0 'skipped +rdma +n1 is not among' nodegate check
    expect 1 'timed out' nodegate hold --timeout 0 --set on_timeout=fail -- -N gpu007
    hostname localhost
    expect 1 'the host name is still "localhost"' nodegate check
    hostname box7
    echo 'NodeName=gpu[001-009] NodeHostname=box[1-9]' >/etc/slurm/slurm.conf
    expect 1 'waiting +rdma +0 of 1' nodegate check
    hostname gpu128.cluster.example
    expect 1 'waiting +rdma' nodegate check
}

test_bad_usage_exits_2() {
    expect 2 'Usage' nodegate
    expect 2 'unexpected argument' nodegate check --bogus
    expect 2 '/absent.toml: cannot read the file: no such file' nodegate check --config /absent.toml
    expect 2 'is a directory' nodegate check --config /etc
    expect 2 'larger than the limit of 1 MiB' nodegate check --config /dev/zero
    expect 2 'timeout: found "-1"' nodegate wait --timeout -1
    expect 2 'expected a DNS name' nodegate resolve 'a b'
    ln -s /absent.toml /etc/nodegate/nodegate.toml
    expect 2 'cannot read the file' nodegate check
}

test_a_machine_without_slurm_looks_for_no_controller() {
    expect 1 'waiting +controller' nodegate check
    rm /usr/sbin/slurmd*
    expect 0 'no checks apply' nodegate check
}

test_an_ordinary_user_can_check() {
    two_checks
    rdma_port mlx5_0 ACTIVE
    expect 0 '2 checks ready' setpriv --reuid=nobody --regid=nogroup --clear-groups nodegate check
}

test_a_log_gets_one_line_for_each_change() {
    two_checks
    start wait nodegate wait --only rails
    eventually logged wait INIT
    sleep 1
    rdma_port mlx5_0 ACTIVE
    expect_end wait 0
    expect 0 $'^nodegate: rails waiting: [^\n]*\nnodegate: rails ready: [^\n]*\nnodegate: ready after [^\n]*$' \
        cat /var/log/lab/wait
}

test_a_terminal_gets_a_live_table() {
    two_checks
    tmux new-session -d -x 50 -y 10 'nodegate wait; sleep 600'
    local screen=(tmux capture-pane -p)
    local network=$'^ready    network  eth0 has 192.0.2.11\n'
    eventually says "${network}waiting  rails    0 of 1 .*\.\.\."$'\nWaiting for [1-9][0-9]*s$' "${screen[@]}"
    rdma_port mlx5_0 ACTIVE
    eventually says "${network}ready    rails    1 port active: mlx5_0/1"$'\nnodegate: ready after' "${screen[@]}"
}

test_control_characters_from_outside_stay_text() {
    rdma_port $'evil\e[2J\nline' INIT
    expect 1 'evil\\u\{1b\}\[2J\\nline/1' nodegate check --only rdma --set rdma.ports=1
}
