# Job hooks where something hangs, has gone, or comes all at once.
# shellcheck shell=bash disable=SC2016,SC2154,SC2034 # Jobs expand their own variables; the lab shares ours.

has_no_nodegate() { ! pgrep '^nodegate' >/dev/null; }

# refuses_and_returns REASON FAULT CURE
refuses_and_returns() {
    eval "$2"
    submit "$NOTE_NODE"
    eventually is_requeued 1
    reason_is "nodegate: $1 \[at the start of job 1\]*"
    [[ ! -e /tmp/ran ]]
    eval "$3"
    eventually job_is 1 COMPLETED
}

with_a_rail() { refuses_and_returns 'rdma: *' 'rdma_port mlx5_1 DOWN' 'rdma_port mlx5_1 ACTIVE'; }

test_with_no_watch_the_node_returns_by_itself() {
    unwatched_node programs
    with_a_rail
    eventually has_no_nodegate
}

test_the_plugin_under_watch_boot() {
    unwatched_node plugin 'watch = "boot"'
    with_a_rail
    eventually has_no_nodegate
}

test_with_no_hold_and_no_watch() {
    hooks programs
    job_config '[rdma]' 'ports = 2'
    rails
    start_cluster
    start_slurmd
    eventually node_is IDLE
    with_a_rail
}

# Slurm kills a hook's process group as soon as the hook has ended.
test_the_process_that_a_hook_leaves_may_be_slow_to_start() {
    unwatched_node none
    rdma_port mlx5_1 DOWN
    SLURM_JOB_ID=1 start hook setsid --wait bash -c 'strace -DD -f -o /dev/null -e trace=setsid \
        -e inject=setsid:delay_enter=500ms nodegate-epilog; kill -KILL 0'
    eventually has_ended hook
    reason_is 'nodegate: rdma: *'
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
}

test_a_healthy_node_makes_no_call() {
    unwatched_node programs
    local calls
    calls=$(calls_to_the_controller)
    expect_json '.outcome == "passed" and any(.checks[]; .name == "rdma")' as_hook prolog 1 --json
    expect 0 '^$' as_hook epilog 1
    [[ $(calls_to_the_controller) == "$calls" ]]
    eventually has_no_nodegate
    start watch nodegate watch
    eventually is_at_rest
    calls=$(calls_to_the_controller)
    expect_json '.outcome == "passed" and any(.checks[]; .name == "rdma")' as_hook prolog 2 --json
    expect 0 '^$' as_hook epilog 2
    [[ $(calls_to_the_controller) == "$calls" ]]
}

test_beside_a_watch_that_is_stopped() {
    hooked_node programs
    kill -STOP "${pids[watch]}"
    with_a_rail
    kill -CONT "${pids[watch]}"
}

test_a_watch_that_dies_under_a_hook() {
    JOB_WAIT=4 hooked_node programs
    rdma_port mlx5_1 DOWN
    submit "$NOTE_NODE"
    eventually pgrep -f nodegate-prolog
    halt watch
    eventually is_requeued 1
    rdma_port mlx5_1 ACTIVE
    eventually job_is 1 COMPLETED
}

test_a_hung_mount() {
    fuse_mount server /scratch answer
    hooked_node programs '[mount]' 'path = "/scratch"' 'interval = 5'
    refuses_and_returns 'mount: *' 'kill -USR1 "${pids[server]}"; sleep 1' \
        'revive server /scratch; fuse_mount server /scratch answer'
}

test_a_hung_mount_that_is_optional_delays_no_job() {
    fuse_mount server /scratch answer
    hooked_node programs '[mount]' 'path = "/scratch"' 'required = false' 'timeout = "1h"'
    kill -USR1 "${pids[server]}"
    sleep 1
    submit true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
    revive server /scratch
}

# However slow the machine is, the server is asked no more often than once a second.
test_a_file_server_is_not_asked_at_each_job() {
    fuse_mount server /scratch answer
    hooked_node none '[mount]' 'path = "/scratch"'
    : >/var/log/lab/server
    local began=$SECONDS job
    for job in {1..100}; do as_hook prolog "$job"; done
    sleep 1
    as_hook prolog 101
    local asked
    asked=$(grep -c '^statfs$' /var/log/lab/server)
    ((asked >= 1 && asked <= SECONDS - began + 2))
}

test_a_controller_that_is_away_costs_neither_the_job_nor_the_node() {
    JOB_WAIT=3 hooked_node programs
    rdma_port mlx5_1 DOWN
    submit "$NOTE_NODE"
    eventually pgrep -f nodegate-prolog
    stop slurmctld
    eventually not pgrep -f nodegate-prolog
    start_slurmctld
    PATIENCE=120 eventually is_requeued 1
    eventually reason_is 'nodegate: rdma: *'
    [[ ! -e /tmp/ran ]]
    rdma_port mlx5_1 ACTIVE
    eventually job_is 1 COMPLETED
}

test_only_root_gets_a_look() {
    script /usr/local/bin/note 'echo run >>/tmp/runs'
    hooked_node none '[command]' 'run = ["/usr/local/bin/note"]' 'at_job = "both"'
    eventually says run cat /tmp/runs
    sleep 1
    : >/tmp/runs
    expect 0 'only root' "${AS_NOBODY[@]}" nodegate-prolog
    [[ ! -s /tmp/runs ]]
    expect 0 '^$' nodegate-prolog
    [[ -s /tmp/runs ]]
}

test_a_mistake_in_the_arguments_fails_no_job_and_hides_no_fault() {
    hooked_node none
    expect 0 'unexpected argument' as_hook prolog 1 --jsno
    expect 0 'did you mean "job_wait"' as_hook prolog 1 --set job_wiat=1
    expect 0 '/absent' as_hook prolog 1 --config /absent
    expect 2 'unexpected argument' nodegate-prolog --jsno
    node_is IDLE
    rdma_port mlx5_1 DOWN
    expect 1 'found at the start' as_hook prolog 1 --jsno
    expect 1 'found at the start' as_hook prolog 1 --config /absent
}

test_a_mistake_on_the_plugins_line_costs_only_that_argument() {
    mkdir -p /etc/head
    echo 'required /opt/nodegate/lib/nodegate/spank_nodegate_job.so job_wiat=9' >/etc/head/plugstack.conf
    unwatched_node none
    with_a_rail
}

# own_check_beside_a_watch ARGUMENTS...: the watch neither has the check, nor may drop its fault.
own_check_beside_a_watch() {
    touch /tmp/need
    printf '%s\n' 'job_wait = 1' 'watch_settle = 1' '[file]' 'path = "/tmp/need"' >/etc/job.toml
    script /etc/slurm/prolog "exec /opt/nodegate/bin/nodegate-prolog $*"
    conf_lines Prolog=/etc/slurm/prolog
    hooked_node none
    rm /tmp/need
    submit "$NOTE_NODE"
    eventually is_requeued 1
    throughout 12 reason_is 'nodegate: file: * \[at the start of job 1\]'
    [[ ! -e /tmp/ran && $(job_field 1 RestartCnt) == 1 ]]
    touch /tmp/need
    eventually job_is 1 COMPLETED
}

test_a_check_that_only_the_hooks_file_has() { own_check_beside_a_watch --config /etc/job.toml; }

test_a_check_that_only_the_hooks_arguments_have() { own_check_beside_a_watch --set file.path=/tmp/need; }

# The first look lasts until all hooks have been called, so one more serves them all.
share_their_looks() {
    script /usr/local/bin/slow 'echo run >>/tmp/runs' 'while [[ -e /tmp/block ]]; do sleep 0.1; done' \
        '[[ ! -e /tmp/slow ]] || sleep 2'
    "$1" none '[command]' 'run = ["/usr/local/bin/slow"]' 'at_job = "start"'
    sleep 1
    : >/tmp/runs
    touch /tmp/block /tmp/slow
    local job
    for job in {1..32}; do start "hook-$job" as_hook prolog "$job" --json; done
    eventually says '^32$' pgrep -cf '^/opt/nodegate/bin/nodegate-prolog'
    sleep 2
    rm /tmp/block
    for job in {1..32}; do
        expect_end "hook-$job" 0
        logged "hook-$job" '"outcome":"passed"'
    done
    (($(wc -l </tmp/runs) <= 2))
}

test_jobs_that_start_together_share_a_look() { share_their_looks hooked_node; }

test_jobs_share_a_look_with_no_watch() { share_their_looks unwatched_node; }
