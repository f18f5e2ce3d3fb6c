# The incidents that nodegate exists for, each on stock Slurm and then with the gate.
# shellcheck shell=bash

full_test_late_dns_defeats_stock_slurmd() {
    start_controller
    start_slurmd
    sleep 3
    start_dns
    write_resolv_conf
    logged slurmd 'DNS SRV lookup failed'
    if [[ $(slurm_release) == 22.05 ]]; then
        expect_end slurmd 1
        is_unregistered
    else
        eventually logged slurmd 'Retrying in 10 seconds'
    fi
}

test_late_dns_is_waited_for_by_hold() {
    start_controller
    submit 'printenv SLURMD_NODENAME'
    start_gated_slurmd
    eventually logged slurmd 'controller waiting: no SRV record for _slurmctld._tcp'
    throughout 3 is_running slurmd
    start_dns
    write_resolv_conf
    eventually job_is 1 COMPLETED
    logged job-1 '^n1$'
    logged slurmd 'controller ready: ctl.cluster.example:6817 answers'
    not logged slurmd 'DNS SRV lookup failed'
}

NEEDS_FABRIC='grep ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state'

full_test_late_fabric_fails_a_job_on_stock_slurmd() {
    start_cluster
    rdma_port mlx5_0 INIT
    submit "$NEEDS_FABRIC"
    start_slurmd
    eventually job_is 1 FAILED
}

test_late_fabric_is_waited_for_by_the_spank_plugin() {
    plugstack optional rdma.ports=1
    start_cluster
    rdma_port mlx5_0 INIT
    submit "$NEEDS_FABRIC"
    start_slurmd
    eventually logged slurmd 'rdma waiting: .* mlx5_0/1 has a link but no subnet manager yet'
    throughout 3 job_is 1 PENDING
    is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

full_test_a_late_gres_conf_drains_stock_slurmd() {
    gres_incident local start_slurmd
    logged slurmctld 'gres/gpu count reported lower than configured \(0 < 3\)'
    stop slurmd
    start_slurmd
    eventually node_is 'IDLE\+DRAIN'
}

full_test_a_late_gres_conf_drains_stock_configless_slurmd() {
    gres_incident configless start_slurmd
    logged slurmctld 'gres/gpu count reported lower than configured \(0 < 3\)'
    throughout 2 node_is '[A-Z]+\+DRAIN[^ ]*'
}

test_a_late_gres_conf_is_waited_for_by_hold() {
    gres_incident local start_gated_slurmd
    registers_once_with_every_gpu
}

test_a_late_gres_conf_is_fetched_again_by_hold() {
    gres_incident configless start_gated_slurmd
    registers_once_with_every_gpu
}

test_a_late_gres_conf_makes_the_plugin_start_slurmd_over() {
    plugstack optional
    gres_incident local start_slurmd
    registers_once_with_every_gpu
    expect 0 '^1$' grep -c 'starting slurmd over' /var/log/lab/slurmd
}

test_a_configless_slurmd_that_starts_over_stays_configless() {
    plugstack optional
    gres_incident configless start_slurmd
    registers_once_with_every_gpu
    not says SLURM_CONF= started_with slurmd environ
    expect 0 '^slurmd -D $' started_with slurmd cmdline
    expect 0 '^slurmd$' started_with slurmd comm
    echo '# pushed' >>/etc/head/gres.conf
    on_head scontrol reconfigure
    eventually grep -q pushed /run/slurm/conf/gres.conf
}

# The site's health check lives on /lustre, which hangs once the controller is up.
health_check_on_a_dead_mount() {
    script /lustre/nhc true
    start_cluster
    copy_config_to_node
    fuse_mount lustre /lustre hang
}

full_test_a_hung_health_check_wedges_stock_slurmd() {
    health_check_on_a_dead_mount
    printf 'HealthCheckProgram=/lustre/nhc\nHealthCheckInterval=300\n' >>/etc/slurm/slurm.conf
    start_slurmd
    eventually logged lustre request
    terminate slurmd
    throughout 5 is_running slurmd
    is_unregistered
}

test_a_hung_health_check_leaves_a_gated_slurmd_stoppable() {
    plugstack optional command.run=/lustre/nhc command.timeout=1
    health_check_on_a_dead_mount
    submit true
    start_slurmd
    eventually logged slurmd 'command waiting: /lustre/nhc is hung'
    terminate slurmd
    expect_end slurmd 143
    start_slurmd
    eventually logged slurmd 'command waiting: /lustre/nhc is hung'
    is_unregistered
    revive lustre /lustre
    eventually job_is 1 COMPLETED
}

test_a_slurmd_that_proceeded_past_a_hung_check_can_restart_on_its_port() {
    plugstack optional command.run=/lustre/nhc timeout=1 on_timeout=proceed
    health_check_on_a_dead_mount
    start_slurmd
    eventually is_registered
    terminate slurmd
    expect_end slurmd 0
    eventually says '^1$' stuck_processes
    start_slurmd
    expect 0 '^n1$' on_head srun hostname
}
