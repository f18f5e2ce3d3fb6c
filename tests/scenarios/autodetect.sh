# GPUs that slurmd itself detects, through Debian's plugins over stand-in libraries.
# shellcheck shell=bash

test_a_type_that_is_only_a_label_holds_nothing() {
    nvml_gpus 8
    detecting_cluster gpu:a100_40gb:8 AutoDetect=nvml 'Name=gpu Type=a100_40gb File=/dev/nvidia[0-7]'
    start_gated_slurmd --timeout 30
    eventually node_is IDLE
    logged slurmd 'gpu ready: 8 GPUs ready'
    expect 0 '^n1$' on_head srun --quiet --gres=gpu:a100_40gb:8 hostname
}

test_only_the_cards_that_slurmd_uses_are_judged() {
    nvml_gpus 8
    detecting_cluster gpu:4 AutoDetect=nvml 'Name=gpu File=/dev/nvidia[4-7]'
    nvml remap_failed.0=1
    expect 0 'gpu +4 GPUs ready' nodegate check --only gpu
    nvml remap_failed.6=1
    expect 3 '3 of 4 GPUs ready; GPU 6' nodegate check --only gpu
}

test_what_the_controller_would_refuse_has_failed() {
    nvml_gpus 8
    detecting_cluster gpu:a100:4 AutoDetect=nvml
    expect 3 'failed +gres .*is for 8 devices, and Gres= has 4' nodegate check
    start_slurmd
    eventually node_has INVALID_REG
}

test_a_late_driver_and_late_instances_are_waited_for() {
    nvml_gpus 2
    nvml init=9 mig=1
    mig_device_files
    detecting_cluster gpu:3g.20gb:14 AutoDetect=nvml
    submit --gres=gpu:3g.20gb:14 true
    start_gated_slurmd
    eventually logged slurmd 'gpu waiting: driver not loaded'
    nvml init=0
    eventually logged slurmd 'gpu waiting: 0 of 14 3g.20gb MIG instances'
    # Slurm stops at the first empty slot.
    nvml instances=7
    eventually job_is 1 COMPLETED
}

test_a_missing_plugin_and_an_unknown_value_are_named() {
    install_fake_nvml
    detecting_cluster gpu:4 AutoDetect=nvml
    expect 1 'waiting +gres .*(nvml|NVML)' nodegate check
    echo AutoDetect=amdgpu >/etc/slurm/gres.conf
    expect 1 'waiting +gres .*AutoDetect=amdgpu' nodegate check
}

test_a_stated_count_keeps_the_instances_that_slurm_conf_asks_for() {
    nvml_gpus 2
    nvml mig=1
    detecting_cluster gpu:3g.20gb:4 AutoDetect=nvml
    printf '[[gpu]]\ncount = 2\n' >/etc/nodegate/nodegate.toml
    expect 1 'waiting +gpu +0 of 4 3g.20gb MIG instances' nodegate check --only gpu
    nvml instances=2
    expect 0 'ready +gpu' nodegate check --only gpu
}

test_a_dynamic_node_shares_the_cards_that_it_detects() {
    [[ $(slurm_release) == 26.05 ]] || skip 'slurmd -Z adds detected GPUs to --conf only from 26.05'
    procfs_gpus 2 'NVIDIA A100-SXM4-40GB'
    SLURM_CONF_LINES=$'GresTypes=gpu,shard\nMaxNodeCount=8'
    mkdir -p /etc/head
    echo AutoDetect=nvidia >/etc/head/gres.conf
    start_cluster
    hostname d1
    expect 0 'releasing slurmd' nodegate hold --timeout 30 --set on_timeout=fail -- -Z --conf Gres=shard:8
    start_slurmd -Z --conf Gres=shard:8
    eventually says 'Gres=gpu:[^ ]*2[^ ]*,shard:[^ ]*8.*State=IDLE\+DYNAMIC_NORM ' on_head scontrol show node d1
}

test_asking_slurmd_leaves_control_groups_and_its_log_alone() {
    gpu_cluster gpu:2
    SLURM_CONF_LINES+=$'\nSlurmdLogFile=/var/log/slurmd.log'
    start_controller
    # As on most sites. A slurmd -G that used it would fail here, since the lab has no systemd.
    echo CgroupPlugin=cgroup/v2 >/etc/head/cgroup.conf
    mkdir /etc/site
    printf 'Name=gpu File=/dev/dri/renderD[128-129]\n' >/etc/site/gpus.conf
    printf 'AutoDetect=rsmi\nInclude ../site/gpus.conf\n' >/etc/head/gres.conf
    copy_config_to_node
    rsmi_gpus 2
    expect 1 '[Cc]group' slurmd -G -D -L /dev/null
    expect_json '.state == "ready" and .warnings == []' nodegate check --json --only gres,gpu
    not test -e /var/log/slurmd.log
    grep -x CgroupPlugin=cgroup/v2 /etc/slurm/cgroup.conf
}

test_a_dynamic_node_that_would_leave_out_its_gpus_is_warned() {
    SLURM_CONF_LINES=$'GresTypes=gpu\nMaxNodeCount=8'
    devices /dev/gpu{0,1}
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/gpu[0-1]' >/etc/head/gres.conf
    start_cluster
    copy_config_to_node
    hostname d1
    echo 'SLURMD_OPTIONS="-Z --conf Gres=gpu:2"' >/etc/default/slurmd
    expect_json '.state == "ready" and .warnings == []' nodegate check --json
    echo 'SLURMD_OPTIONS=-Z' >/etc/default/slurmd
    expect 0 'warning: gres: gres.conf has GPUs for this node, but slurmd -Z would register none' nodegate check
    start_slurmd -Z
    eventually says 'Gres=\(null\).*State=IDLE\+DYNAMIC_NORM ' on_head scontrol show node d1

    echo AutoDetect=nvml >/etc/slurm/gres.conf
    on_pci 0000:65:00.0 1200 10ee
    not says 'would register none' nodegate check
    nvidia_on_pci 0000:10:00.0
    # From 26.05 slurmd adds the GPUs that it detects.
    [[ $(slurm_release) == 26.05 ]] || says 'would register none' nodegate check
}
