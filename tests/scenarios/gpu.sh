# The gpu check, on a stand-in NVML and on the real library without a driver. slurmd has no NVML
# plugin here, so with AutoDetect the gres check would wait; autodetect.sh has the two together.
# shellcheck shell=bash

# gpu KEY=VALUE...: one look.
gpu() {
    local settings=("${@/#/--set=gpu.}")
    nodegate check --only gpu "${settings[@]}"
}

# slurm_says GRES GRES_CONF_LINES...
slurm_says() {
    SLURM_CONF_LINES=GresTypes=gpu,shard NODE_KEYS="CPUs=1 Gres=$1" AUTH_LINES=AuthType=auth/none write_slurm_conf
    copy_config_to_node
    printf '%s\n' "${@:2}" >/etc/slurm/gres.conf
}

test_the_real_library_without_a_driver() {
    expect 1 'waiting +gpu +cannot load libnvidia-ml.so.1' gpu count=1
    ln -s "$(find /srv/libnvidia-ml1 -type f -name 'libnvidia-ml.so.*')" /usr/lib/libnvidia-ml.so.1
    expect 1 'waiting +gpu +driver not loaded' gpu count=1
}

test_a_late_driver() {
    slurm_says gpu:4 AutoDetect=nvml
    start wait nodegate wait --only gpu
    eventually logged wait 'gpu waiting: cannot load'
    mkdir /run/nvml
    nvml init=9
    install_fake_nvml
    eventually logged wait 'gpu waiting: driver not loaded'
    nvml init=27
    eventually logged wait 'gpu waiting: the driver is not ready'
    nvml init=0
    expect_end wait 0
    logged wait 'gpu ready: 4 GPUs ready'
}

test_nvml_is_shut_down_after_each_look() {
    install_fake_nvml
    expect 1 'timed out' nodegate wait --only gpu --set gpu.count=5 --timeout 2
    expect 0 $'^(init [0-9]+\nshutdown [0-9]+\n?)+$' cat /var/log/lab/nvml
}

test_device_files_that_are_made_on_first_use() {
    install_fake_nvml
    slurm_says gpu:4 'Name=gpu File=/dev/nvidia[0-3]'
    expect 0 'gres ready' nodegate wait
    rm /dev/nvidia?
    expect 0 'with 4 device files' nodegate check
    rm /dev/nvidia?
    slurm_says gpu:2 'Name=gpu File=/dev//nvidia[0-1]'
    expect 0 'with 2 device files.*2 GPUs ready' nodegate check
    rm /dev/nvidia?
    nvml makes_device_files.2=0
    expect 1 '3 of 4 GPUs ready; GPU 2 \(0000:12:00.0\): /dev/nvidia3 does not exist' gpu count=4
}

test_nvidia_uvm() {
    install_fake_nvml
    expect 1 'nvidia-modprobe -u -c 0' gpu count=4 uvm=true
    devices /dev/nvidia-uvm
    expect 0 '4 GPUs ready' gpu count=4 uvm=true
}

test_fabric_states_in_each_struct_version() {
    install_fake_nvml
    local version
    for version in 3 2 1; do
        nvml fabric_version=$version fabric=1 fabric_status=0
        expect 1 'is Fabric Manager running' gpu count=4
        nvml fabric=2 fabric_status=23
        expect 1 'in progress' gpu count=4
        expect 0 '4 GPUs ready' gpu count=4 fabric=ignore
        nvml fabric=3
        expect 3 'ended with an error \(insufficient resources\)' gpu count=4
        nvml fabric_status=0
        expect 0 '4 GPUs ready' gpu count=4 fabric=required
        nvml fabric=0
        expect 0 '4 GPUs ready' gpu count=4
        expect 1 'one is required' gpu count=4 fabric=required
    done
    nvml fabric_version=3 fabric=2 fabric_result=3
    expect 0 '4 GPUs ready' gpu count=4
}

test_fabric_health() {
    install_fake_nvml
    nvml fabric=3 fabric_mask=0x11a6
    expect 1 'recovering' gpu count=4
    nvml fabric_mask=0x21aa
    expect 1 'no NVLink partition' gpu count=4
    nvml fabric_mask=0x119a
    expect 3 'unhealthy' gpu count=4
    nvml fabric_mask=0x12aa
    expect 3 'misconfigured' gpu count=4
    nvml fabric_mask=0 fabric_summary=2
    expect 3 'unhealthy' gpu count=4
    nvml fabric_summary=3 fabric_mask=0xc011a9
    expect 0 '4 GPUs ready' gpu count=4
}

test_mig_is_sliced_at_boot() {
    install_fake_nvml
    nvml count=2 mig_pending=1
    slurm_says gpu:3g.20gb:4 AutoDetect=nvml
    start wait nodegate wait --only gpu
    eventually logged wait 'a change of MIG mode awaits a reset'
    nvml mig=1
    eventually logged wait 'gpu waiting: 0 of 4 3g.20gb MIG instances ready$'
    nvml instances.0=2
    eventually logged wait 'gpu waiting: 2 of 4 3g.20gb MIG instances'
    nvml instances.1=2
    expect_end wait 0
    expect 0 '2 GPUs, 4 3g.20gb MIG instances ready' gpu count=2 mig=3g.20gb:4
    expect 1 '0 of 1 1g.5gb MIG instance ready; found 3g.20gb' gpu mig=1g.5gb
    expect 1 '4 of 5 MIG instances' gpu mig=5
}

test_an_old_driver_lacks_symbols() {
    install_fake_nvml -DOLD_DRIVER
    nvml fabric=2 recovery=1 remap_failed=1 mig.0=1 instances=2
    expect 0 '4 GPUs, 2 3g.20gb MIG instances ready' gpu count=4 mig=3g.20gb:2
}

test_an_upgrade_under_a_loaded_module() {
    install_fake_nvml
    nvml init=18
    mount -t tmpfs tmpfs /sys/module
    mkdir /sys/module/nvidia
    echo 550.1 >/sys/module/nvidia/version
    expect 3 'module is version 550.1 and the library 550.2' \
        nodegate wait --only gpu --set gpu.count=4 --timeout 7d
}

test_a_card_off_the_bus() {
    install_fake_nvml
    nvml count=7
    nvidia_on_pci 0000:1{0..7}:00.0
    slurm_says gpu:8 AutoDetect=nvml
    expect 1 '7 of 8 GPUs ready; on PCI but not answering: 0000:17:00.0' nodegate check
    nvml count=8 handle.3=15
    expect 3 '7 of 8 GPUs ready; GPU 3: it has fallen off the bus.*0000:13:00.0' nodegate check
    # An administrator's answer to a dead card must not be overruled.
    slurm_says gpu:7 AutoDetect=nvml
    expect 0 '7 GPUs ready; not needed: GPU 3' nodegate check --only gpu
    # But slurmd would detect a sick card that still answers, and hand it to jobs.
    nvml handle.3=0 remap_failed.3=1
    expect 3 '6 of 7 GPUs ready; GPU 3' nodegate check
}

test_memory_rows_and_recovery_actions() {
    install_fake_nvml
    nvml remap_pending.1=1
    expect 3 'GPU 1 .*awaits a reset' gpu count=4
    nvml remap_failed.1=1
    expect 3 'replace the GPU' gpu count=4
    # GPU 1 has the minor number 0, and gres.conf leaves it out.
    slurm_says gpu:3 'Name=gpu File=/dev/nvidia[1-3]'
    expect 0 $'3 GPUs ready\n' nodegate check --only gpu
    slurm_says gpu:3 'Name=gpu File=/dev/nvidia[0-2]'
    expect 3 '2 of 3 GPUs' nodegate check --only gpu
    rm /run/nvml/remap*
    nvml recovery=3
    expect 1 'draining' gpu count=4
    nvml recovery=2
    expect 3 'asks for a reboot' gpu count=4
    nvml recovery=7
    expect 3 'recovery action 7' gpu count=4
}

test_what_slurms_files_make_expected() {
    slurm_says gpu:2 'Name=gpu File=/dev/nvidia[0-1]'
    devices /dev/nvidia{0,1} /dev/dri/renderD{128,136}
    expect 0 'skipped +gpu +there is no NVML, and no NVIDIA GPU on PCI' nodegate check
    nvidia_on_pci 0000:10:00.0
    expect 1 'cannot load' nodegate check
    slurm_says gpu:2 'Name=gpu File=/dev/dri/renderD[128,136]'
    expect 0 'skipped +gpu' nodegate check
    slurm_says gpu:2 AutoDetect=rsmi
    expect 1 'waiting +gpu .*amdgpu' nodegate check --only gpu

    install_fake_nvml
    slurm_says gpu:4,shard:32 AutoDetect=nvml 'Name=shard Count=32'
    expect 0 '4 GPUs ready' nodegate check --only gpu
    nvml 'name.0=NVIDIA A10'
    slurm_says gpu:a10:1,gpu:a100:3 AutoDetect=nvml
    expect 0 '3 a100 GPUs, 1 a10 GPU ready' nodegate check --only gpu
    slurm_says gpu:h100:4 AutoDetect=nvml
    expect 1 '0 of 4 h100 GPUs ready; found nvidia_a10, nvidia_a100-sxm4-40gb' nodegate check
    hostname localhost
    expect 1 'waiting +gpu +how many GPUs to expect is not known' nodegate check
}

test_instances_do_not_stand_in_for_a_listed_card() {
    install_fake_nvml
    nvml count=2 mig.0=1 instances=4 handle.1=15
    slurm_says gpu:2 'Name=gpu File=/dev/nvidia[0-1]'
    expect 3 '1 of 2 GPUs ready; GPU 1: it has fallen off' nodegate check --only gpu
}

test_a_check_for_some_nodes_leaves_the_others_their_automatic_one() {
    install_fake_nvml
    slurm_says gpu:8 AutoDetect=nvml
    expect 1 '4 of 8 GPUs' gpu count=4 'nodes=x[1-2]'
    slurm_says gpu:4 AutoDetect=nvml
    expect 0 '4 GPUs ready' gpu count=5 'nodes=x[1-2]'
    expect 1 '4 of 5 GPUs' gpu count=5 'nodes=n[1-2]'
}

# How many of the processes that have started NVML are still there.
nvml_clients() { ps -o stat= -p "$(awk '{ print $2 }' /var/log/lab/nvml | xargs)" | grep -vc Z; }

test_a_hung_driver() {
    install_fake_nvml
    nvml init=hang
    expect 1 'NVML did not answer' gpu count=4 timeout=2
    start wait nodegate wait --only gpu --set gpu.count=4 --set gpu.timeout=0.2
    eventually logged wait 'NVML did not answer'
    throughout 3 says '^[01]$' nvml_clients
    nvml init=0
    expect_end wait 0
}

test_a_crashing_driver_does_not_harm_slurmd() {
    install_fake_nvml
    nvml init=crash
    plugstack required gpu.count=4
    start_cluster
    start_slurmd
    eventually logged slurmd 'gpu waiting: NVML crashed the worker'
    not says libnvidia-ml started_with slurmd maps
    nvml init=0
    eventually is_registered
}

test_a_detected_type_must_be_spelled_as_slurm_spells_it() {
    install_fake_nvml
    slurm_says gpu:a100-sxm4:4 AutoDetect=nvml
    expect 0 '4 a100-sxm4 GPUs ready' gpu
    slurm_says gpu:a100_sxm4:4 AutoDetect=nvml
    expect 1 'found nvidia_a100-sxm4-40gb' gpu
    nvml count=1 mig=1 instances=2
    slurm_says gpu:40gb_3g.20gb:2 AutoDetect=nvml
    expect 0 '2 40gb_3g.20gb MIG instances ready' gpu
    slurm_says gpu:h100_3g.20gb:2 AutoDetect=nvml
    expect 1 'found nvidia_a100-sxm4-40gb_3g.20gb' gpu
}

test_a_stated_count_neither_waits_for_the_controller_nor_hides_what_its_files_ask() {
    install_fake_nvml
    nvml count=4
    devices /dev/nvidia{0..3}
    gpu_cluster gpu:h100:4
    mkdir -p /etc/head
    echo AutoDetect=nvml >/etc/head/gres.conf
    printf 'timeout = "2s"\non_timeout = "fail"\nonly = ["controller", "gpu"]\n[gpu]\ncount = 2\n' \
        >/etc/nodegate/nodegate.toml
    in_background hold nodegate hold
    eventually logged hold 'a late controller is not this node'
    start_cluster
    eventually logged hold '0 of 4 h100 GPUs ready'
    not logged hold 'releasing slurmd'
}

test_worn_memory_has_failed_and_errors_and_slowdowns_are_warnings() {
    local check=(nodegate check --only gpu --set gpu.count=4)
    install_fake_nvml
    expect_json '.state == "ready" and .warnings == []' "${check[@]}" --json
    nvml double_bit_errors.0=2 slowdown.1=0x88 slowdown.2=0x8
    expect 0 'GPU 0 .*2 uncorrected memory errors.*GPU 1 .*power brake.*GPU 2 .*hardware slows it' "${check[@]}"
    nvml retirement_pending.3=1
    expect 3 'GPU 3 .*retiring a bad memory page awaits a reboot' "${check[@]}"
    nvml retirement_pending.3=0 sram_worn.3=1
    expect 3 'GPU 3 .*SRAM errors are past' "${check[@]}"
}

test_an_hgx_a100_waits_for_fabric_manager() {
    install_fake_nvml
    on_pci 0000:c1:00.0 0680 10de 1af1
    gpu_cluster gpu:4
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia[0-3]' >/etc/head/gres.conf
    start_cluster
    submit 'ss -Hltn | grep :6666'
    start_gated_slurmd
    eventually logged slurmd 'gpu:fabric-manager waiting: NVSwitches are on PCI, and Fabric Manager does not answer'
    eventually logged slurmd 'gpu ready: 4 GPUs'
    not logged slurmd 'warning: gpu'
    expect 1 'waiting +gpu:fabric-manager +NVSwitches are on PCI' nodegate check --only gpu --set gpu.count=4
    expect 0 '' nodegate check --only gpu --set gpu.fabric=ignore
    expect 1 'waiting +gpu .*Fabric Manager does not' nodegate check --only gpu --set gpu.fabric=required
    start manager python3 -m http.server --bind 127.0.0.1 6666
    eventually job_is 1 COMPLETED
    expect 0 'fabric = "required"' nodegate init
}

test_an_idle_nvidia_card_may_drop_the_lanes_that_init_has_seen() {
    cluster_with_two_gpus
    nvidia_on_pci 0000:1{0,1}:00.0
    pcie_link 0000:10:00.0 16
    pcie_link 0000:11:00.0 16
    nodegate init >nodegate.toml
    grep -x 'min_pcie_width = 16' nodegate.toml
    mv nodegate.toml /etc/nodegate/
    pcie_link 0000:10:00.0 4 2.5
    expect_json '.state == "ready" and .warnings == []' nodegate check --json
    start_gated_slurmd
    expect 0 '^n1$' on_head srun --quiet --gres=gpu:2 hostname
}

test_a_narrow_link_of_an_nvidia_card() {
    install_fake_nvml
    nvml count=1
    nvidia_on_pci 0000:10:00.0
    pcie_link 0000:10:00.0 16 2.5
    expect_json '.state == "ready" and .warnings == []' nodegate check --json --only gpu --set gpu.count=1
    pcie_link 0000:10:00.0 4
    expect 0 'warning: gpu: GPU 0 .*x4, and both ends can do x16' nodegate check --only gpu --set gpu.count=1
    expect 3 'x4, expected x16' nodegate check --only gpu --set gpu.min_pcie_width=x16
}
