# The DNS and GRES incidents, for the several ways into Slurm that are put through them.
# shellcheck shell=bash

slurmd_waits_for_dns_and_runs_a_job() {
    start_controller
    submit true
    start_slurmd
    eventually logged slurmd 'nodegate: controller waiting: no SRV record'
    throughout 3 is_running slurmd
    start_dns
    write_resolv_conf
    eventually job_is 1 COMPLETED
    not logged slurmd 'DNS SRV lookup failed'
}

PLACEHOLDER='Name=gpu Count=0'

# gres_incident local|configless START_FUNCTION: gres.conf gets its three GPUs 5 s after the start.
gres_incident() {
    gpu_cluster gpu:3
    mkdir -p /etc/head
    echo "$PLACEHOLDER" >/etc/head/gres.conf
    start_cluster
    [[ $1 == configless ]] || copy_config_to_node
    "$2"
    sleep 5
    devices /dev/nvidia{0..2}
    if [[ $1 == configless ]]; then
        echo 'Name=gpu File=/dev/nvidia[0-2]' >/etc/head/gres.conf
        on_head scontrol reconfigure
    else
        echo 'Name=gpu File=/dev/nvidia[0-2]' >/etc/slurm/gres.conf
    fi
}

registers_once_with_every_gpu() {
    logged slurmd 'gres waiting: .*gres.conf gives n1 0 of the 3 gpu that slurm.conf expects'
    eventually node_is IDLE
    expect 0 '^0,1,2$' on_head srun --gres=gpu:3 printenv CUDA_VISIBLE_DEVICES
    not logged slurmctld 'lower than configured|too low'
}
