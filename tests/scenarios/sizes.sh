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

test_a_slurmd_that_measured_too_little_memory_starts_over() {
    plugstack required
    node_with_late_memory
    attributes $SYSTEM/node possible=0-1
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
