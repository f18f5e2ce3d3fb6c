# Memory, sockets and detected GPUs, as the installed slurmd measures them.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

runs_a_job() { expect 0 '^n1$' on_head srun "$@" hostname; }

test_memory_that_slurmd_rounds_up() {
    memory 1056460788
    says 'RealMemory=1031700' slurmd -C
    NODE_KEYS+=' RealMemory=1031700'
    start_cluster
    copy_config_to_node
    expect 0 'ready +node .* 1031700 MiB' nodegate check
    start_slurmd
    eventually node_is IDLE
    runs_a_job --mem=1031700

    halt slurmd
    memory 1056460764
    expect 3 'failed +node .*1031699 < 1031700' nodegate check
    start_slurmd
    eventually node_has INVALID_REG
}

test_a_dynamic_node_must_have_the_memory_that_it_states() {
    memory $((64 << 20))
    SLURM_CONF_LINES=MaxNodeCount=8
    start_cluster
    hostname d1
    local hold=(nodegate hold --set on_timeout=fail -- -Z --conf)
    expect 3 '65536 < 65537' "${hold[@]}" RealMemory=65537
    expect 0 'node ready' "${hold[@]}" 'CPUs=64 RealMemory=65536'
    start_slurmd -Z --conf RealMemory=65537
    eventually says INVALID_REG on_head scontrol show node d1
}

# A node whose record counts 96 GiB that a driver is still to add.
node_with_late_memory() {
    memory $((480 << 20))
    NODE_KEYS+=" RealMemory=$((576 << 10))"
    start_cluster
}

driver_adds_memory() { memory $((576 << 20)); }

test_memory_that_a_driver_adds_is_waited_for() {
    node_with_late_memory
    on_pci 0009:01:00.0 0302 10de 2342
    submit --mem=576G true
    start_gated_slurmd --set on_timeout=proceed
    eventually logged slurmd 'node waiting: .*491520 < 589824 MiB; a driver may still add'
    throughout 1 is_unregistered
    driver_adds_memory
    eventually job_is 1 COMPLETED
}

test_slurmd_does_not_start_at_the_deadline_without_its_memory() {
    node_with_late_memory
    on_pci 0009:01:00.0 0302 10de 2342
    start_gated_slurmd --timeout 1
    eventually reason_is 'nodegate: node*too little memory*'
    throughout 1 is_unregistered
    driver_adds_memory
    eventually is_registered
    start watch nodegate watch
    eventually node_is IDLE
    runs_a_job --mem=576G
}

full_test_stock_slurmd_stays_invalid_once_its_memory_has_come() {
    node_with_late_memory
    start_slurmd
    eventually node_has INVALID_REG
    driver_adds_memory
    throughout 1 node_has INVALID_REG
    halt slurmd
    start_slurmd
    eventually not node_has INVALID_REG
}

test_a_slurmd_that_measured_too_little_memory_starts_over() {
    plugstack required
    node_with_late_memory
    attributes "$SYSTEM/node" possible=0-1
    submit --mem=576G true
    start_slurmd
    eventually logged slurmd 'node waiting: .*a driver may still add'
    driver_adds_memory
    eventually job_is 1 COMPLETED
    expect 0 '^1$' grep -c 'starting slurmd over' /var/log/lab/slurmd
}

test_memory_that_comes_between_slurmds_look_and_the_plugins() {
    printf '%s\n' '#include <stdlib.h>' '#include <slurm/spank.h>' 'SPANK_PLUGIN(driver, 1)' \
        'int slurm_spank_init(spank_t spank, int count, char **arguments) {' \
        "return spank_context() == S_CTX_SLURMD ? system(\"echo $((576 << 20)) >/run/memory\") : 0; }" |
        gcc -shared -fPIC -xc -o /usr/lib/driver.so -
    plugstack required
    sed -i '1i required /usr/lib/driver.so' /etc/head/plugstack.conf
    node_with_late_memory
    on_pci 0009:01:00.0 0302 10de 2941
    submit --mem=576G true
    start_slurmd
    eventually job_is 1 COMPLETED
    not logged slurmd 'node waiting: .*too little'
    expect 0 '^1$' grep -c 'starting slurmd over' /var/log/lab/slurmd
}

# with_cores RECORD CORES RELEASES: just those releases serve a GPU with these Cores=, and nodegate agrees.
with_cores() {
    NODE_KEYS="$1 Gres=gpu:1" SLURM_CONF_LINES+=$'\nGresTypes=gpu'
    devices /dev/gpu0
    mkdir -p /etc/head
    echo "Name=gpu File=/dev/gpu0 Cores=$2" >/etc/head/gres.conf
    start_cluster
    copy_config_to_node
    touch -d '1 minute ago' /etc/slurm/*
    start_slurmd
    eventually is_registered
    if [[ $3 == *$(slurm_release)* ]]; then
        runs_a_job --gres=gpu:1
        expect_json '.state == "ready" and .warnings == []' nodegate check --json
    else
        node_has INVALID_REG
        expect 3 'failed +gres .*must cover whole sockets' nodegate check
    fi
}

test_cores_that_fit_only_the_machines_sockets() {
    processors 2 2 1
    with_cores 'Sockets=1 CoresPerSocket=4' 0-1 '22.05 24.11'
}

test_cores_that_fit_only_the_records_sockets() {
    processors 1 4 1
    with_cores 'Sockets=2 CoresPerSocket=2' 0-1 '22.05 26.05'
}

test_cores_that_fit_only_the_machines_caches() {
    processors 1 4 2 2
    SLURM_CONF_LINES=SlurmdParameters=l3cache_as_socket
    with_cores 'Sockets=1 CoresPerSocket=4 ThreadsPerCore=2' 2-3 '22.05 24.11'
}

test_slurmds_own_view_of_the_sockets_wins() {
    [[ $(slurm_release) == 24.11 ]] || skip "only 24.11 and 25.05 judge Cores= by the machine's sockets"
    processors 1 4 1
    HWLOC_SYNTHETIC='package:2 core:2 pu:1'
    gpu_cluster gpu:1
    NODE_KEYS='Sockets=1 CoresPerSocket=4 Gres=gpu:1'
    devices /dev/gpu0
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/gpu0 Cores=0-1' >/etc/head/gres.conf
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
    runs_a_job --gres=gpu:1
}

# A node for `slurmd -Z` with two cards on PCI, whose driver is not loaded yet.
dynamic_node_with_cards() {
    SLURM_CONF_LINES=$'GresTypes=gpu\nMaxNodeCount=8'
    mkdir -p /etc/head
    echo AutoDetect=nvidia >/etc/head/gres.conf
    nvidia_on_pci 0000:1{0,1}:00.0
    start_cluster
    echo "$NODE_IP d1" >>/etc/hosts
    hostname d1
}

needs_slurm_that_adds_gpus() {
    [[ $(slurm_release) == 26.05 ]] || skip 'slurmd -Z adds detected GPUs only from 26.05'
}

driver_finds() { procfs_gpus "$1" 'NVIDIA A100-SXM4-40GB'; }

d1_serves_with() { says "Gres=$1.*State=IDLE\+DYNAMIC_NORM " on_head scontrol show node d1; }

full_test_stock_slurmd_registers_a_dynamic_node_without_its_late_gpus() {
    needs_slurm_that_adds_gpus
    dynamic_node_with_cards
    start_slurmd -Z
    eventually d1_serves_with '\(null\)'
    driver_finds 2
    expect 1 'Requested node configuration is not available' on_head srun --gres=gpu:1 true
}

test_a_dynamic_node_waits_for_the_driver_of_its_cards() {
    needs_slurm_that_adds_gpus
    dynamic_node_with_cards
    start slurmd bash -c 'nodegate hold -- -Z && exec slurmd -D -Z'
    eventually logged slurmd 'gpu:detected waiting: .*0 of 2 GPUs'
    driver_finds 1
    eventually logged slurmd 'gpu:detected waiting: .*1 of 2 GPUs'
    driver_finds 2
    eventually d1_serves_with 'gpu:[^ ]*:2'
    expect 0 '^d1$' on_head srun --gres=gpu:2 hostname

    # Cards that have worked are no longer a guess.
    halt slurmd
    rm -rf /run/nodegate "$PCI/0000:11:00.0"
    driver_finds 1
    expect 1 '1 of 2 GPUs' nodegate hold --timeout 2 --set guess_timeout=0 --set on_timeout=fail -- -Z
}

test_the_cards_of_a_dynamic_node_are_watched() {
    needs_slurm_that_adds_gpus
    watch_config drain
    dynamic_node_with_cards
    driver_finds 2
    start slurmd bash -c 'nodegate hold -- -Z && exec slurmd -D -Z'
    eventually d1_serves_with 'gpu:[^ ]*:2'
    start watch nodegate watch
    eventually is_at_rest
    rm -r /proc/driver/nvidia/gpus/0000:11:00.0
    eventually says 'DRAIN.*Reason=nodegate: gpu:detected.*1 of 2' on_head scontrol show node d1
    driver_finds 2
    eventually d1_serves_with 'gpu:[^ ]*:2'
}

test_the_plugin_starts_a_dynamic_node_over_for_its_late_gpus() {
    needs_slurm_that_adds_gpus
    plugstack required
    dynamic_node_with_cards
    start_slurmd -Z
    eventually logged slurmd 'gpu:detected waiting'
    driver_finds 2
    eventually d1_serves_with 'gpu:[^ ]*:2'
}

test_cards_without_a_driver_do_not_keep_a_dynamic_node_out() {
    dynamic_node_with_cards
    [[ $(slurm_release) != 22.05 ]] || echo AutoDetect=nvml >/etc/head/gres.conf
    expect 0 'releasing slurmd' nodegate hold --set guess_timeout=2 --set on_timeout=fail -- -Z
    if [[ $(slurm_release) == 26.05 ]]; then
        says 'gpu:detected: no longer waited for, since it was only a guess' nodegate status
    else
        not says gpu:detected nodegate status
    fi
}
