# `nodegate hold`: when it must not hold, its policies, and the controller check.
# shellcheck shell=bash

# A hold that could never be satisfied, and would exit 1.
hopeless_hold() { nodegate hold --set rdma.ports=1 --set on_timeout=fail --timeout 0 "$@"; }

test_never_holds_when_a_local_rule_forbids_it() {
    expect 1 'slurmd must not start' hopeless_hold
    SLURMD_RECONF=1 expect 0 'not holding: slurmd is reconfiguring' hopeless_hold
    expect 0 'not holding: slurmd will only print' hopeless_hold -- -vG
    expect 1 'slurmd must not start' hopeless_hold -- -N Gpu1
    touch /etc/nodegate/disable
    expect 0 'not holding: /etc/nodegate/disable exists' hopeless_hold
    expect 0 'not holding' nodegate hold --tiemout 5
    expect_json '.state == "skipped" and .decision == "exempt"' hopeless_hold --json
    # None of these was a release.
    rm /etc/nodegate/disable
    expect 1 'slurmd must not start' hopeless_hold
}

test_local_rules_come_before_the_config() {
    echo 'not toml' >/etc/nodegate/nodegate.toml
    touch /etc/nodegate/disable
    expect 0 'not holding' nodegate hold --set on_error=fail
}

test_only_the_first_start_in_a_boot_is_held() {
    expect 0 'ready' nodegate wait --set auto=false
    expect 1 'slurmd must not start' hopeless_hold
    expect 0 'releasing slurmd' nodegate hold --set auto=false
    expect 0 'already released in this boot' hopeless_hold
    cat /proc/sys/kernel/random/uuid >/run/nodegate/released
    expect 1 'slurmd must not start' hopeless_hold
}

test_an_unwritable_marker_does_not_stop_slurmd() {
    touch /run/nodegate
    expect 0 'warning: cannot write /run/nodegate/released' nodegate hold --set auto=false
}

test_the_socket_file_of_a_dead_step_does_not_count() {
    start step perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0;
        bind S, pack_sockaddr_un("/tmp/n1_7.0"); listen S, 1; sleep'
    eventually test -S /tmp/n1_7.0
    expect 0 'a job step is running' hopeless_hold
    stop step
    expect 1 'slurmd must not start' hopeless_hold
}

test_proceed_starts_slurmd_at_the_deadline() {
    start_cluster
    start_gated_slurmd --set rdma.ports=1 --set on_timeout=proceed --timeout 1
    eventually is_registered
    logged slurmd 'warning: slurmd starts anyway .*timed out after .*rdma: 0 of 1 port active'
}

test_hold_goes_on_past_the_deadline() {
    start_cluster
    start_gated_slurmd --set rdma.ports=1 --set on_timeout=hold --timeout 1
    eventually logged slurmd 'error: still holding slurmd'
    throughout 1 is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
}

test_a_failed_check_ends_the_wait_before_the_deadline() {
    expect 3 'controller failed: .*head:0' \
        nodegate hold --timeout 7d --set on_timeout=fail -- --conf-server head:0
}

test_a_bad_config_keeps_no_ready_node_out() {
    printf '[rdma]\nprots = 2\n' >/etc/nodegate/nodegate.toml
    local message='/etc/nodegate/nodegate.toml:2:1: unknown key "prots" for rdma; did you mean "ports"\?'
    expect 2 "$message" nodegate check
    expect 2 "$message" nodegate wait
    expect 2 "$message" nodegate hold --set on_error=fail
    start_cluster
    start_gated_slurmd
    eventually is_registered
    logged slurmd "error: $message"
    logged slurmd 'releasing slurmd; ready'
}

anew() { rm -rf /run/nodegate && "$@"; }

test_every_kind_of_bad_setting_loses_only_itself() {
    start_cluster
    expect 0 'cannot read the file.*controller ready' anew nodegate hold --config /absent.toml
    expect 0 'minutes or months.*controller ready' anew nodegate hold --timeout 5M
    expect 0 'did you mean "rdma".*controller ready' anew nodegate hold --only rmda
    expect 0 'cannot read the file.*controller ready' anew nodegate hold --config ''
    expect 0 'unknown key.*controller ready' anew nodegate hold --set $'caf\xe9=1' -- --extra $'\xe9'
    expect 0 'expected KEY=VALUE.*controller ready' anew nodegate hold --set ports
    expect 0 'did you mean "fail".*controller ready' anew nodegate hold --set on_error=fial
    expect_json '.decision == "released" and (.warnings | any(test("a=b")))' anew nodegate hold --json --set a=b
}

test_a_full_or_closed_log_does_not_stop_slurmd() {
    nodegate hold --json --set auto=false &>/dev/full
    rm /run/nodegate/released
    nodegate hold --json --set auto=false >&- 2>&-
}

test_a_log_that_nobody_reads_does_not_stop_slurmd() {
    mkfifo pipe
    exec 3<>pipe
    not dd if=/dev/zero of=pipe bs=1 oflag=nonblock 2>/dev/null
    timeout 60 nodegate hold --json --set auto=false --set network.interface=eth0 &>pipe
    test -s /run/nodegate/released
}

test_checks_take_turns_where_descriptors_are_short() {
    local index
    for index in {1..128}; do printf '[[command]]\nrun = ["true", "%s"]\n' "$index"; done >/etc/nodegate/nodegate.toml
    ulimit -n 256
    expect 0 'releasing slurmd.* 128 checks ready' nodegate hold --set auto=false --timeout 60 --set on_timeout=fail
}

test_conf_server_needs_no_dns_and_may_name_a_dead_primary() {
    local options=(--conf-server "192.0.2.77,$HEAD_IP")
    start hold nodegate hold -- "${options[@]}"
    eventually logged hold "no slurmctld answers at $HEAD_IP:6817 .*connection refused"
    start_controller
    expect_end hold 0
    start_slurmd "${options[@]}"
    eventually is_registered
}

test_an_srv_record_without_a_controller_is_not_enough() {
    start_dns
    write_resolv_conf
    expect 1 'no slurmctld answers at ctl.cluster.example:6817' nodegate check
    expect 0 '_slurmctld._tcp is ctl.cluster.example:6817' \
        nodegate check --only dns --set dns.srv=_slurmctld._tcp
}

test_a_late_slurm_conf_is_named_beside_the_srv_record() {
    dns_server dns "$HEAD_IP"
    write_resolv_conf
    start hold nodegate hold
    eventually logged hold '_slurmctld._tcp: NXDOMAIN .*there is no /etc/slurm/slurm.conf either'
    touch /etc/slurm/slurm.conf
    eventually logged hold 'slurm.conf is empty'
    write_cgroup_conf /etc/slurm
    least_slurm_conf AuthType=auth/none NodeName=n1
    expect_end hold 0
}

test_a_controller_outage_does_not_trigger_the_fail_policy() {
    start hold nodegate hold --timeout 0.5 --set on_timeout=fail -- --conf-server "$HEAD_IP"
    eventually logged hold 'still holding slurmd, since a late controller'
    start_controller
    expect_end hold 0
}

test_a_configured_controller_check_wants_an_answer_for_a_local_file_too() {
    touch /etc/slurm/slurm.conf
    echo '[controller]' >/etc/nodegate/nodegate.toml
    start wait nodegate wait
    eventually logged wait 'controller waiting: /etc/slurm/slurm.conf is empty'
    write_slurm_conf
    copy_config_to_node
    eventually logged wait "controller waiting: no slurmctld answers at $HEAD_IP:6817"
    expect 0 'configuration is /etc/slurm/slurm.conf' nodegate check --config /dev/null --only controller
    start_controller
    expect_end wait 0
    SLURM_CONF=/etc expect 1 'is a directory' nodegate check
}

test_a_failed_fetch_is_explained_and_tried_again() {
    start_cluster
    mv /run/munge/munge.socket.2 /run/munge/away
    start_gated_slurmd
    eventually logged slurmd 'controller waiting: cannot get the configuration from the controller: .*[Mm]unge'
    mv /run/munge/away /run/munge/munge.socket.2
    eventually is_registered
}
