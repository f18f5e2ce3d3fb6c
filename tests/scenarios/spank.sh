# The SPANK plugin, inside and outside slurmd.
# shellcheck shell=bash

held_by_the_plugin() {
    plugstack "$@"
    start_cluster
    rdma_port mlx5_0 INIT
    start_slurmd
    eventually logged slurmd 'nodegate: rdma waiting'
}

test_sigterm_ends_a_held_slurmd_and_its_worker() {
    held_by_the_plugin optional rdma.ports=1
    pgrep -f nodegate-worker
    terminate slurmd
    # 128 + SIGTERM: the signal itself ended it, with no handler and so no delay.
    expect_end slurmd 143
    eventually not pgrep -f nodegate-worker
    is_unregistered
}

test_srun_and_sbatch_are_not_held() {
    held_by_the_plugin required rdma.ports=1
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
    # Nothing but the plugin's own test of its context now keeps it from waiting.
    rdma_port mlx5_0 DOWN
    rm /run/nodegate/released
    expect 0 '^n1$' on_head srun hostname
    submit 'srun hostname'
    eventually job_is 2 COMPLETED
    [[ $(</var/log/lab/job-2) == n1 ]]
}

test_a_daemonising_slurmd_is_held_too() {
    plugstack optional rdma.ports=1
    start_cluster
    rdma_port mlx5_0 INIT
    submit true
    start launcher slurmd -L /var/log/lab/slurmd
    eventually logged slurmd 'nodegate: rdma waiting'
    is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_the_fail_policy_stops_slurmd() {
    held_by_the_plugin required rdma.ports=1 timeout=1 on_timeout=fail
    expect_end slurmd 1
    logged slurmd 'slurmd must not start .*no subnet manager'
    is_unregistered
}

test_a_bad_argument_lets_slurmd_start() {
    plugstack required rdma.prots=1
    start_cluster
    start_slurmd
    eventually is_registered
    logged slurmd 'error: nodegate: .*did you mean "ports"'
}

test_an_argument_that_is_not_utf8_lets_slurmd_start() {
    plugstack required $'rdma.name=r\xe9seau'
    start_cluster
    start_slurmd
    eventually is_registered
    logged slurmd 'error: nodegate: argv\[0\] is not UTF-8'
}

test_percent_signs_reach_the_log_as_text() {
    plugstack optional 'rdma.name=%n%s%s'
    start_cluster
    start_slurmd
    eventually logged slurmd 'nodegate: %n%s%s waiting'
}

test_a_restart_under_a_running_job_is_not_held() {
    held_by_the_plugin optional rdma.ports=1
    rdma_port mlx5_0 ACTIVE
    submit 'touch /tmp/began; until [ -e /tmp/finish ]; do sleep 0.1; done'
    eventually test -e /tmp/began
    stop slurmd
    rdma_port mlx5_0 DOWN
    rm /run/nodegate/released
    start_slurmd
    eventually logged slurmd 'not holding: a job step is running'
    touch /tmp/finish
    eventually job_is 1 COMPLETED
}

test_a_reconfigure_is_not_held() {
    held_by_the_plugin optional rdma.ports=1
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
    rdma_port mlx5_0 DOWN
    rm /run/nodegate/released
    on_head scontrol reconfigure
    # Later releases start slurmd anew, and so call the plugin again.
    [[ $(slurm_release) == 22.05 ]] || eventually logged slurmd 'not holding: slurmd is reconfiguring'
    eventually submit true
    eventually job_is 1 COMPLETED
}

test_a_release_before_start_does_not_skip_the_plugins_own_checks() {
    plugstack optional rdma.ports=1
    start_cluster
    start_gated_slurmd
    eventually logged slurmd 'nodegate: rdma waiting'
    is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
}

test_two_ways_in_do_not_hold_twice() {
    plugstack optional rdma.ports=1
    start_cluster
    start_gated_slurmd --set rdma.ports=1 --set on_timeout=proceed --timeout 0.5
    eventually is_registered
    logged slurmd 'not holding: slurmd was already released'
}

test_a_login_node_without_the_plugin_prints_no_error() {
    mkdir -p /etc/head /etc/slurm/plugstack.d
    echo 'include /etc/slurm/plugstack.d/*.conf' >/etc/head/plugstack.conf
    echo 'optional /opt/nodegate/lib/nodegate/spank_nodegate.so' >/etc/slurm/plugstack.d/nodegate.conf
    start_cluster
    start_slurmd
    eventually logged slurmd 'nodegate: releasing slurmd'
    local hide='mount -t tmpfs tmpfs /opt'
    sed -i s/^optional/required/ /etc/slurm/plugstack.d/nodegate.conf
    expect 1 'spank_nodegate' on_head unshare --mount bash -c "$hide; sbatch --wrap true"
    hide+='; mount -t tmpfs tmpfs /etc/slurm/plugstack.d'
    expect 0 '^Submitted batch job 1$' on_head unshare --mount bash -c "$hide; sbatch --wrap true"
}

test_an_optional_plugin_without_its_library_lets_slurmd_start() {
    plugstack optional
    start_cluster
    mount --bind /dev/null /opt/nodegate/lib/libnodegate.so.1
    start_slurmd
    eventually node_is IDLE
    logged slurmd 'nodegate: .*libnodegate.so.1.*no check can run'
}
