# The gpu check, on a stand-in NVML and on the real library without a driver. slurmd has no NVML
# plugin here, so with AutoDetect the gres check would wait; autodetect.sh has the two together.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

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

test_worn_memory_has_failed_and_slowdowns_are_warnings() {
    local check=(nodegate check --only gpu --set gpu.count=4)
    install_fake_nvml
    expect_json '.state == "ready" and .warnings == []' "${check[@]}" --json
    nvml slowdown.1=0x88 slowdown.2=0x8
    expect 0 'GPU 1 .*power brake.*GPU 2 .*hardware slows it' "${check[@]}"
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

# freed JOB SLURM_JOB_GPUS [CUDA_VISIBLE_DEVICES]: notes the job's end in the state.
freed() {
    local state=/run/nodegate/status.json
    [[ -e $state ]] || nodegate hold --timeout 0 --set on_timeout=proceed &>/dev/null
    jq --argjson job "$1" --arg indexes "$2" --arg cuda_devices "${3-$2}" \
        '.store.state.ledger.baseline["freed:gpus"] = [{$job, $indexes, $cuda_devices} | tojson]' $state >$state.new
    mv $state.new $state
    forget_nvml_calls
}

# A pid that no process has, as when only the driver still knows it.
GONE=4000000

test_what_a_job_left_on_its_cards() {
    install_fake_nvml
    start stray sleep infinity
    local stray=${pids[stray]}
    nvml "processes.0=$stray $GONE" processes.1=$GONE used_mib=30720
    freed 12 0,2
    expect 1 "waiting +gpu +GPU 0 \(0000:10:00.0\): job 12 left 2 processes on it \($stray, $GONE\); GPU 2 [^;]*: job 12 left 30 GiB" gpu count=1
    expect 0 '^0 2$' cards_asked
    expect 0 '^1$' nvml_starts
    nvml processes.0=none used_mib=500
    expect 0 '4 GPUs ready' gpu count=4
    local excuse
    for excuse in "graphics_processes=$stray" numa_node=2 memory_result=999 processes_result=3 processes_result=999; do
        nvml used_mib=513
        expect 1 'left 513 MiB' gpu count=4
        nvml "$excuse"
        expect 0 '4 GPUs ready' gpu count=4
        rm "/run/nvml/${excuse%=*}"
    done
    cp /usr/bin/sleep nvidia-cuda-mps-server
    start server ./nvidia-cuda-mps-server infinity
    nvml "processes=${pids[server]}" "processes.0=${pids[server]}"
    expect 0 '4 GPUs ready' gpu count=4
}

# cluster_that_notes_epilogs GRES GRES_CONF_LINES...
cluster_that_notes_epilogs() {
    # shellcheck disable=SC2016 # The script expands them.
    printf '#!/bin/sh\necho "$SLURM_JOB_ID $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES" >>/var/log/lab/epilogs\n' >epilog
    chmod +x epilog
    NODE_KEYS="CPUs=2 Gres=$1" SLURM_CONF_LINES=$'GresTypes=gpu,shard\nEpilog=/tmp/epilog\nSlurmdParameters=config_overrides'
    mkdir -p /etc/head
    printf '%s\n' "${@:2}" >/etc/head/gres.conf
    start_cluster
    copy_config_to_node
    start_gated_slurmd
    eventually node_is IDLE
}

# frees GRES CARDS: with what its Epilog is told, a job's end has these cards of NVML's asked.
frees() {
    local told
    : >/var/log/lab/epilogs
    on_head srun --quiet "--gres=$1" true
    eventually logged epilogs .
    read -ra told </var/log/lab/epilogs
    freed "${told[@]}"
    expect 0 'ready +gpu' nodegate check --only gpu
    expect 0 "^$2\$" cards_asked
}

# The stand-in's GPUs 0 to 3 have the minor numbers 1, 0, 3 and 2.
test_freed_cards_are_counted_by_type_and_then_as_gres_conf_lists_them() {
    install_fake_nvml
    cluster_that_notes_epilogs gpu:b:2,gpu:a:1,shard:3 'Name=gpu Type=a File=/dev/nvidia0' \
        'Name=gpu Type=b File=/dev/nvidia3' 'Name=gpu Type=b File=/dev/nvidia2'
    frees gpu:a:1 1
    logged epilogs '^1 2 2$'
    frees gpu:b:2 '2 3'
    frees shard:1 2
}

test_freed_cards_that_slurmd_detected_are_counted_in_nvmls_order() {
    nvml_gpus 4
    nvml 'name.0=NVIDIA H100' 'name.3=NVIDIA L40'
    cluster_that_notes_epilogs gpu:l40:1,gpu:a100:2,gpu:h100:1 AutoDetect=nvml
    frees gpu:h100:1 0
    frees gpu:a100:2 '1 2'
    frees gpu:l40:1 3
}

test_freed_cards_that_the_kernel_module_lists_are_counted_by_minor_number_or_named() {
    [[ $(slurm_release) != 22.05 ]] || skip 'AutoDetect=nvidia came with 24.11'
    install_fake_nvml
    procfs_gpus 4 'NVIDIA A100-SXM4-40GB'
    cluster_that_notes_epilogs gpu:4 AutoDetect=nvidia
    frees gpu:1 1
    [[ $(slurm_release) == 24.11 ]] || logged epilogs '^1 0 GPU-'
}

test_only_a_jobs_own_mig_instance_is_judged() {
    nvml_gpus 2
    nvml mig.0=1 instances=7 instance2_processes=$GONE
    mig_device_files
    cluster_that_notes_epilogs gpu:3g.20gb:7,gpu:sxm4:1 AutoDetect=nvml
    frees gpu:3g.20gb:1 0
    nvml instance1_processes=$GONE
    expect 1 'GPU 0 .*job 1 left 1 process on one of its MIG instances' nodegate check --only gpu
    # Before 23.11, the place of a whole card among instances is not known.
    [[ $(slurm_release) == 22.05 ]] || frees gpu:sxm4:1 1
}

test_a_leftover_in_service_spares_running_jobs_and_is_not_excused_by_slurms_files() {
    watched_gpus
    stop watch
    # shellcheck disable=SC2016 # The job expands it.
    submit --gres=gpu:1 'echo $$ >/tmp/pid; exec sleep infinity'
    eventually test -s pid
    nvml "processes=$(<pid)" used_mib=30720
    freed 12 0,1
    expect 0 '2 GPUs ready' nodegate check --only gpu
    nvml processes.0=$GONE
    start watch nodegate watch
    eventually reason_is 'nodegate: gpu*GPU 0 *job 12 left 1 process*'
    expect_json '.store.state.ledger.baseline["gpu:nvidia"] == ["0", "1"]' cat /run/nodegate/status.json
    nvml processes.0=none used_mib=4
    eventually not node_has DRAIN
}

test_a_leftover_on_a_card_that_a_dynamic_node_detected() {
    [[ $(slurm_release) == 26.05 ]] || skip 'slurmd -Z adds detected GPUs only from 26.05'
    install_fake_nvml
    nvml count=2
    procfs_gpus 2 'NVIDIA A100-SXM4-40GB'
    nvidia_on_pci 0000:1{0,1}:00.0
    SLURM_CONF_LINES=$'GresTypes=gpu\nMaxNodeCount=8'
    mkdir -p /etc/head
    echo AutoDetect=nvidia >/etc/head/gres.conf
    start_cluster
    echo "$NODE_IP d1" >>/etc/hosts
    hostname d1
    watch_config drain
    start slurmd bash -c 'nodegate hold -- -Z && exec slurmd -D -Z'
    eventually says 'State=IDLE\+DYNAMIC_NORM ' on_head scontrol show node d1
    nvml processes=$GONE
    freed 12 0
    start watch nodegate watch
    eventually says 'DRAIN.*Reason=nodegate: gpu:detected.*GPU 1 .*job 12 left 1 process' on_head scontrol show node d1
    nvml processes=none
    eventually says 'State=IDLE\+DYNAMIC_NORM ' on_head scontrol show node d1
}

test_a_process_that_a_job_left_on_an_amd_card() {
    rsmi_gpus 2
    cluster_that_notes_epilogs gpu:2 AutoDetect=rsmi
    on_head srun --quiet --gres=gpu:1 true
    eventually logged epilogs '^1 0 $'
    freed 1 0 ''
    attributes "/sys/class/kfd/kfd/proc/$GONE" vram_5000=0 vram_5001=4096
    expect 0 '2 GPUs ready' nodegate check --only gpu
    attributes "/sys/class/kfd/kfd/proc/$GONE" vram_5000=4096
    expect 1 "GPU 0 \(0000:20:00.0\): job 1 left 1 process on it \($GONE\)"$'\n' nodegate check --only gpu
}
