# What the command prints, and how it exits.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

two_checks() {
    printf 'auto = false\n[network]\n[[rdma]]\nname = "rails"\n' >/etc/nodegate/nodegate.toml
    rdma_port mlx5_0 INIT
}

test_check_prints_a_table_or_json() {
    two_checks
    expect 1 $'^From the config:\n  ready    network  eth0 has 192.0.2.11\n  waiting  rails    0 of 1' \
        nodegate check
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
    without_slurmd
    expect 0 'no checks apply' nodegate check
}

test_an_ordinary_user_can_check() {
    two_checks
    rdma_port mlx5_0 ACTIVE
    expect 0 '2 checks ready' "${AS_NOBODY[@]}" nodegate check
    mkdir -m 700 /secret
    expect 1 'cannot find /secret/done: permission denied; this needs root' \
        "${AS_NOBODY[@]}" nodegate check --set file.path=/secret/done
    expect 1 'this needs root' "${AS_NOBODY[@]}" nodegate-setup on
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

test_check_says_where_each_check_came_from() {
    start_cluster
    copy_config_to_node
    echo 'nas:/home /home nfs defaults' >/etc/fstab
    expect 1 $'^From Slurm\'s files:\n  ready +controller.*\nFrom this machine[^\n]*\n  waiting +mount[^\n]*\n  skipped +kernel[^\n]*\nFrom the config:\n  ready +network' \
        nodegate check --set network.interface=eth0
    expect_json '[.checks[] | select(.kind == "node", .kind == "mount", .kind == "network") | .source]
        == ["slurm", "guess", "config"]' nodegate check --json --set network.interface=eth0
}

on_terminal() {
    TERM=xterm python3 -c 'import os, sys
program, terminal = os.forkpty()
program or os.execlp("sh", "sh", "-c", sys.argv[1])
os.dup2(terminal, 0)
os.system("cat 2>/dev/null")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]))' "$1"
}

test_only_a_terminal_gets_colour_and_not_with_no_color() {
    two_checks
    expect 1 $'\e\\[32mready' on_terminal 'nodegate check'
    expect 1 $'^[^\e]*$' on_terminal 'NO_COLOR=1 nodegate check'
    expect 0 $'^[^\e]*$' on_terminal 'nodegate check | cat'
    expect 1 'timed out' on_terminal 'NO_COLOR=1 nodegate wait --timeout 0'
    not logged last $'\e\\[[0-9;]*m'
}

# into_closed_pipe COMMAND...: both of its outputs lead to a reader that has gone.
into_closed_pipe() {
    python3 -c 'import os, subprocess, sys
reader, writer = os.pipe()
os.close(reader)
sys.exit(subprocess.call(sys.argv[1:], stdout=writer, stderr=writer))' "$@"
}

test_a_closed_pipe_changes_no_exit_status() {
    two_checks
    expect 1 '^$' into_closed_pipe nodegate check
    expect 1 '^$' into_closed_pipe nodegate wait --json --timeout 0
    expect 1 '^$' into_closed_pipe nodegate resolve
    expect 0 '^$' into_closed_pipe nodegate hold --json --only network
    local command
    for command in status init --help 'completions bash'; do
        # shellcheck disable=SC2086 # It may be two words.
        expect 0 '^$' into_closed_pipe nodegate $command
    done
}

completes() {
    COMP_WORDS=(nodegate "$@") COMP_CWORD=$#
    _nodegate nodegate "${*: -1}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}

test_the_shell_completes_commands_and_flags() {
    # shellcheck source=/dev/null
    source /opt/nodegate/share/bash-completion/completions/nodegate
    expect 0 '^recover release resolve$' completes re
    expect 0 '^--timeout$' completes wait --ti
}
