# GPUs other than NVIDIA's, on a stand-in sysfs. Slurm's RSMI plugin and AMD's library are real.
# shellcheck shell=bash disable=SC2154 # The lab shares these variables.

eight_cards_after_five_seconds() {
    local index
    sleep 5
    for index in {0..7}; do amd_gpu "$index"; done
}

full_test_late_amd_cards_drain_stock_slurmd() {
    rsmi_gpus 0
    detecting_cluster gpu:mi300x:8 AutoDetect=rsmi
    start_slurmd
    eight_cards_after_five_seconds
    eventually node_has DRAIN
    throughout 3 reason_is 'gres/gpu count reported lower than configured*'
}

test_late_amd_cards_are_waited_for() {
    rsmi_gpus 0
    detecting_cluster gpu:mi300x:8 AutoDetect=rsmi
    start_gated_slurmd
    eventually logged slurmd 'gpu waiting: 0 of 8 GPUs ready'
    eight_cards_after_five_seconds
    expect 0 '^0,1,2,3,4,5,6,7$' on_head srun --quiet --gres=gpu:8 printenv ROCR_VISIBLE_DEVICES
    logged slurmd 'gpu ready: 8 GPUs ready'
}

test_an_amd_node_from_no_driver_to_all_cards() {
    local index
    for index in {0..7}; do on_pci "0000:2$index:00.0" 1200 1002 74a1; done
    detecting_cluster gpu:8 'Name=gpu File=/dev/dri/renderD[128-135]'
    expect 1 'waiting +gpu .*is the amdgpu module loaded' nodegate check
    amdgpu_module
    expect 1 'waiting +gpu +0 of 8 GPUs ready' nodegate check
    for index in {0..6}; do amd_gpu "$index"; done
    # A spare render node, which is all that Slurm would ask for.
    devices /dev/dri/renderD135
    expect 1 'waiting +gpu +7 of 8 GPUs ready; on PCI but not answering: 0000:27:00.0' nodegate check
    rm /dev/dri/renderD135
    amd_gpu 7
    expect_json '.state == "ready" and .warnings == []' nodegate check --json
}

test_spare_render_nodes_may_stand_for_cards_that_are_there() {
    amdgpu_module
    amd_gpu 0 128
    amd_gpu 1 136
    devices /dev/dri/renderD129
    detecting_cluster gpu:2 'Name=gpu File=/dev/dri/renderD[128-129]'
    start_gated_slurmd
    expect 0 '^n1$' on_head srun --quiet --gres=gpu:2 hostname
    logged slurmd "warning: gpu: gres.conf names files that are no GPU's.*renderD129"
}

test_a_count_does_not_blame_an_amd_node_for_a_late_controller() {
    rsmi_gpus 2
    start_gated_slurmd --set gpu.count=2
    eventually logged slurmd 'gpu ready: 2 GPUs ready'
}

test_two_vendors_in_one_node() {
    amdgpu_module
    amd_gpu 0
    install_fake_nvml
    nvml count=1
    devices /dev/nvidia{0,-uvm}
    detecting_cluster gpu:2 $'Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/dri/renderD128'
    expect 0 'ready +gpu +1 GPU ready; 1 GPU ready' nodegate check --set gpu.uvm=true
}

amd() { nodegate check --only gpu --set gpu.vendor=amd "${@/#/--set=gpu.}"; }

test_an_amd_card_that_is_being_reset_or_has_bad_pages() {
    rsmi_gpus 2
    fuse_mount reset /refusing denied
    ln -sf /refusing/unique_id "$PCI/0000:21:00.0/"
    expect 1 '1 of 2 GPUs ready; GPU 1 \(0000:21:00.0\): it is being reset' amd count=2
    attributes "$PCI/0000:20:00.0" 'ras/gpu_vram_bad_pages=0x00000011 : 0x00001000 : F'
    expect 3 'GPU 0 .* 1 bad memory page cannot be retired' amd count=2
}

test_an_amd_reset_on_a_kernel_that_still_tells_the_id() {
    local card=$PCI/0000:20:00.0
    rsmi_gpus 1
    fuse_mount reset /refusing busy
    fuse_mount lock /locked hang
    attributes "$card" power/runtime_status=active
    ln -s /refusing/power_dpm_force_performance_level "$card/"
    ln -s /locked "$card/ras"
    expect 1 'waiting .*GPU 0 \(0000:20:00.0\): it is being reset' amd
    not logged lock request
}

test_an_amd_card_that_sleeps_is_not_asked_for_its_level() {
    rsmi_gpus 1
    fuse_mount asleep /refusing busy
    attributes "$PCI/0000:20:00.0" power/runtime_status=suspended
    ln -s /refusing/power_dpm_force_performance_level "$PCI/0000:20:00.0/"
    expect 0 '1 GPU ready' amd
    not logged asleep request
}

test_each_compute_card_that_the_kernel_lists_is_waited_for() {
    local id
    devices /dev/dri/renderD128
    detecting_cluster gpu:1 'Name=gpu File=/dev/dri/renderD128'
    for id in 1002:{7388,738c,738e,7390,7408,740c,740f,7410} 8086:{0b69,0b6e,0bd{4..9},0bda,0bdb,0be{0,1,5}} \
        8086:{56c{0..2},674{c..f},6750}; do
        on_pci 0000:18:00.0 0380 "${id%:*}" "${id#*:}"
        expect 1 'waiting +gpu .*module loaded' nodegate check --only gpu
    done
    # A Radeon, and a processor's own graphics.
    for id in 1002:73bf 8086:4680; do
        on_pci 0000:18:00.0 0380 "${id%:*}" "${id#*:}"
        expect 0 'skipped +gpu' nodegate check --only gpu
    done
}

full_test_stock_slurm_loses_a_job_to_an_amd_card_without_its_driver() {
    on_pci 0000:18:00.0 0380 1002 738e
    devices /dev/dri/renderD128
    detecting_cluster gpu:1 'Name=gpu File=/dev/dri/renderD128'
    submit --gres=gpu:1 'test -c /dev/kfd'
    start_slurmd
    eventually job_is 1 FAILED
}

test_nothing_is_opened_that_wakes_an_amd_card_or_clears_a_counter() {
    rsmi_gpus 1
    pcie_link 0000:20:00.0 16
    attributes "$PCI/0000:20:00.0" {xgmi_error,gpu_metrics,gpu_busy_percent,pcie_bw,ras/umc_err_count}=0
    expect 0 '1 GPU ready' strace -f -e trace=%file -o trace nodegate check --only gpu --set gpu.vendor=amd
    not grep -E 'open.*"/dev/(kfd|dri)' trace
    expect 0 '^class current_link_width gpu_vram_bad_pages max_link_width power_dpm_force_performance_level runtime_status unique_id vendor$' \
        xargs -a <(sed -n 's|.*open.*20:00.0/\(.*/\)\?\([a-z_]*\)".*|\2|p' trace | sort -u)
}

test_another_vendors_render_node_is_not_asked_of_amd() {
    amdgpu_module
    devices /dev/dri/renderD128
    detecting_cluster gpu:1 'Name=gpu File=/dev/dri/renderD128'
    expect 0 'skipped +gpu' nodegate check
}

test_intel_cards_are_counted() {
    on_pci 0000:18:00.0 0380 8086 0bd5
    on_pci 0000:42:00.0 0380 8086 0bd5
    devices /dev/dri/renderD{128,129}
    detecting_cluster gpu:2 'Name=gpu File=/dev/dri/renderD[128-129]'
    expect 1 'waiting +gpu .*is the i915 or xe module loaded' nodegate check
    mkdir -p "$PCI/0000:18:00.0/drm/renderD128"
    expect 1 '1 of 2 GPUs ready; on PCI but not answering: 0000:42:00.0' nodegate check
    mkdir -p "$PCI/0000:42:00.0/drm/renderD129"
    expect 0 'ready +gpu +2 GPUs' nodegate check
    expect 0 $'vendor = "intel"\ncount = 2' nodegate init
}

test_neuron_devices_are_waited_for_until_their_first_reset_has_ended() {
    local class=/sys/devices/virtual/neuron_device
    mount -t tmpfs tmpfs /sys/devices/virtual
    on_pci 0000:10:1c.0 0880 1d0f 7164
    devices /dev/neuron{0,1}
    attributes $class neuron0/reset=1 neuron1/reset=0
    detecting_cluster gpu:2 'Name=gpu File=/dev/neuron[0-1]'
    submit --gres=gpu:2 "grep 1 $class/neuron1/reset"
    start_gated_slurmd
    eventually logged slurmd 'gpu waiting: 1 of 2 GPUs ready; GPU 1: it is being reset'
    attributes $class neuron1/reset=1
    eventually job_is 1 COMPLETED
    expect 0 $'vendor = "neuron"\ncount = 2' nodegate init
}

test_a_narrow_link_is_a_warning_and_an_idle_amd_card_draws_none() {
    rsmi_gpus 2
    pcie_link 0000:20:00.0 16
    pcie_link 0000:21:00.0 16
    expect 0 $'vendor = "amd"\ncount = 2\nmin_pcie_width = 16' nodegate init
    pcie_link 0000:21:00.0 4
    expect 0 'warning: gpu: GPU 1 .*x4, and both ends can do x16' amd count=2
    expect 3 'GPU 1 .*x4, expected x16' amd count=2 min_pcie_width=16
    expect 0 'x4, and both ends can do x16' nodegate init
    not logged last '^min_pcie_width'
    pcie_link 0000:21:00.0 1 2.5
    expect_json '.state == "ready" and .warnings == []' nodegate check --json --only gpu --set gpu.vendor=amd
}
