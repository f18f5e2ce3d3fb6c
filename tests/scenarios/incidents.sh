# The incidents that nodegate exists for, each on stock Slurm and then with the gate.
# shellcheck shell=bash

test_late_dns_defeats_stock_slurmd() {
    start_controller
    start_slurmd
    sleep 3
    start_dns
    write_resolv_conf
    logged slurmd 'DNS SRV lookup failed'
    if [[ $(slurm_release) == 22.05 ]]; then
        expect_end slurmd 1
        not is_registered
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

test_late_fabric_fails_a_job_on_stock_slurmd() {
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
    not is_registered
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}
