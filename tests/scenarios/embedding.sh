# Programs that build on the library: their own checks, the command's verbs, and their worker.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

full_test_custom_checks_in_rust_under_valgrind() {
    # The test harness keeps its main thread's handle.
    expect 0 'ok\. [1-9][0-9]* passed' "${VALGRIND[@]}" --errors-for-leak-kinds=definite /opt/custom_tests
}

full_test_the_examples_wait_for_their_own_checks() {
    echo 'auto = false' >/etc/nodegate/nodegate.toml
    build c-examples/own_check.c
    start c "${VALGRIND[@]}" ./own_check /tmp/licences
    start rust /opt/own_check /tmp/socket
    eventually logged c 'licences: there are none yet'
    eventually logged rust 'licences waiting: cannot connect to /tmp/socket'
    echo 8 >/tmp/licences
    start service python3 -c 'import socketserver as s; s.UnixStreamServer("/tmp/socket", s.BaseRequestHandler).serve_forever()'
    expect_end c 0
    expect_end rust 0
}

# own_prolog PROGRAM: beside a stock watch, which lacks its check.
own_prolog() {
    touch /run/licences
    conf_lines "Prolog=$1"
    watch_config drain 'job_wait = 1'
    start_cluster
    boot_and_watch
    submit true
    eventually job_is 1 COMPLETED
    rm /run/licences
    submit true
    eventually is_requeued 2
    reason_is 'nodegate: licences: there are none \[at the start of job 2\]'
    start recover "$1" recover
    throughout 4 job_is 2 PENDING
    touch /run/licences
    eventually job_is 2 COMPLETED
    expect_end recover 0
}

test_a_prolog_in_c_with_a_custom_check() {
    build c-examples/job_prolog.c
    own_prolog /tmp/job_prolog
}

# Under valgrind, the automatic checks can take longer than a hook waits for them.
full_test_a_prolog_in_c_under_valgrind() {
    build c-examples/job_prolog.c
    touch /run/licences
    echo 'auto = false' >"$CONFIG"
    expect 0 '1 check ready' "${VALGRIND[@]}" ./job_prolog
}

full_test_a_prolog_in_rust_with_a_custom_check() { own_prolog /opt/job_prolog; }

# site_plugin_holds [ARGUMENTS...]
site_plugin_holds() {
    build ffi-tests/spank_custom.c -shared -fPIC -Wl,-z,nodelete
    mkdir /etc/head
    echo "required /tmp/spank_custom $*" >/etc/head/plugstack.conf
    start_cluster
    submit true
    # The hold before slurmd finds nothing wrong, which must not excuse the plugin.
    start_gated_slurmd
    eventually comment_is 'nodegate: licences: there are none*'
}

test_a_custom_check_in_a_spank_plugin_holds_slurmd() {
    site_plugin_holds
    throughout 2 is_unregistered
    expect_json '.is_running and (.checks[-1] | .name == "licences" and .kind == "custom")' nodegate status --json
    touch /tmp/licences
    eventually job_is 1 COMPLETED
    logged slurmd 'licences: decision 1'
    comment_is ''
}

test_a_watch_that_lacks_a_custom_check_does_not_return_the_node() {
    site_plugin_holds timeout=2
    start watch nodegate watch
    eventually reason_is 'nodegate: licences: there are none*'
    throughout 4 is_unregistered
    job_is 1 PENDING
    touch /tmp/licences
    eventually job_is 1 COMPLETED
}

test_hold_status_and_recovery_in_c_agree_with_the_command() {
    build ffi-tests/command.c
    local c=("${VALGRIND[@]}" ./command)
    start_cluster
    expect 1 'decision=0 .* checks=0' "${c[@]}" status 0
    expect 2 '"decision":"refused".*decision=5 start=0' "${c[@]}" hold 0 rdma.prots=1 on_error=fail
    start hold "${c[@]}" hold 0 rdma.ports=1 -- -N n1
    eventually comment_is 'nodegate: rdma*'
    expect 1 'decision=0 start=0 running=1' ./command status 0
    terminate hold
    expect_end hold 4
    logged hold 'decision=6 start=0'

    expect 1 '"decision":"drained".*decision=3 start=1' "${c[@]}" hold 0 rdma.ports=1 timeout=0
    diff <(./command status 0 2>/dev/null || true) <(nodegate status --json || true)
    expect 0 '"decision":"exempt".*decision=2 start=1' "${c[@]}" hold 0
    start_slurmd
    eventually node_is 'IDLE\+DRAIN'
    expect 1 '"outcome":"timed_out".*resumed=0' "${c[@]}" recover 0
    rdma_port mlx5_0 ACTIVE
    LICENCES=/tmp/licences expect 1 'licences: there are none' ./command recover 3000
    expect 0 '"outcome":"resumed".*resumed=1' "${c[@]}" recover -1
    eventually node_is IDLE
    expect 0 'decision=3' "${c[@]}" status 0
    expect 5 '' ./command recover -2
    expect 2 '' ./command recover 0 config=/absent
}

test_a_watch_in_c_drains_for_a_custom_check() {
    build ffi-tests/command.c
    start_cluster
    touch /tmp/licences
    start_gated_slurmd
    eventually node_is IDLE
    LICENCES=/tmp/licences start watch "${VALGRIND[@]}" ./command watch -1 watch=drain watch_{interval,grace,settle}=1
    eventually says 'ready +licences' nodegate status
    rm /tmp/licences
    eventually reason_is 'nodegate: licences: there are none*'
    touch /tmp/licences
    eventually node_is IDLE
    terminate watch
    expect_end watch 4
}

test_validation_in_c_agrees_with_the_command() {
    build ffi-tests/command.c
    write_slurm_conf
    copy_config_to_node
    printf '[rdma]\nnodes = "n*"\nsettle = "1h"\n' >good.toml
    diff <(./command validate n1 config=good.toml 2>/dev/null) <(nodegate validate --json --node n1 --config good.toml 2>/dev/null)
    expect 0 'warning: rdma: settle is longer' "${VALGRIND[@]}" ./command validate n1 config=good.toml
    expect 2 'error: .*gpu\*' "${VALGRIND[@]}" ./command validate n1 config=good.toml 'rdma.nodes=gpu*'
}

test_a_static_program_is_its_own_worker() {
    fuse_mount dead /dead hang
    printf 'auto = false\ntimeout = 2\n[mount]\npath = "/dead"\ntimeout = 1\n' >/etc/nodegate/nodegate.toml
    echo 8 >/run/licences
    local flag
    for flag in -O1 -static; do
        build_static c-examples/own_check.c $flag 2>/var/log/lab/build
        # With a thread stuck in the mount, the program could not have exited.
        expect 1 'mount: /dead is hung: its server did not answer' ./own_check
        not logged last 'no worker program'
    done
    eventually says '^1$' pgrep -c nodegate-worker
}

full_test_a_worker_of_another_version_refuses_and_runs_no_main() {
    build_static c-examples/own_check.c
    local program
    for program in nodegate /opt/wait_for_fabric ./own_check; do
        expect 1 '^$' "$program" --nodegate-worker=0.1.0
    done
}

test_a_host_that_is_replaced_in_place_keeps_its_own_worker() {
    cp /opt/nodegate/bin/nodegate host
    # shellcheck disable=SC2016 # The script expands it.
    script /tmp/check.sh 'cat /proc/$PPID/comm >/tmp/parent' 'test -e /tmp/ready'
    start host ./host wait --set auto=false --set command.run=/tmp/check.sh
    eventually test -s parent
    script /tmp/newer 'touch /tmp/has-run' 'sleep 1000'
    mv newer host
    : >parent
    eventually grep -q nodegate-worker parent
    touch ready
    expect_end host 0
    grep -q nodegate-worker parent
    not test -e has-run
}

# A program whose shared library starts lib/nodegate/worker.
host_with_its_own_library() {
    mkdir -p lib/nodegate
    cp /opt/nodegate/lib/libnodegate.so.1 lib/
    grep -v serve_if_worker /src/c-examples/check_node.c |
        gcc -o host -I/opt/nodegate/include -xc - -xnone lib/libnodegate.so.1 -Wl,-rpath,/tmp/lib
}

test_a_library_whose_worker_is_absent_or_refuses_uses_threads() {
    host_with_its_own_library
    expect 0 'dns: head is 192.0.2.1' ./host auto=false dns.host=head
    script lib/nodegate/worker 'touch /tmp/has-run' 'exit 1'
    expect 0 'dns: head is 192.0.2.1' ./host auto=false dns.host=head
    test -e has-run
}

test_a_library_whose_worker_does_not_start_says_so() {
    host_with_its_own_library
    local act
    for act in 'exit 75' 'exec sleep 1000'; do
        script lib/nodegate/worker "$act"
        expect 1 'the worker process did not start' ./host auto=false dns.host=head
    done
    eventually not pgrep sleep
}
