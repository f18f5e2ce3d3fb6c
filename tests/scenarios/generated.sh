# Generated cases, each played on real Slurm: nodegate releases the node if and only if stock slurmd
# registers it as valid. `make compare` plays many more.
# shellcheck shell=bash disable=SC2154 # generate_case sets the variables.

# shellcheck source=tests/lab/generate.sh
source /src/tests/lab/generate.sh

prepare() {
    REAL_TOPOLOGY=$(slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*')
    start_dns
    write_resolv_conf
    start_munged
    devices /dev/accel/accel{0..8} /dev/nic{0,1}
    install_gpu_plugin nvml || true
    install_fake_nvml
    lay_out_needs
    write_slurm_conf
    grep -v '^NodeName=' /etc/head/slurm.conf >common.conf
    # The controller is slow to start if a node's name does not resolve.
    printf '%s\n' "$NODE_IP machine machine.$DOMAIN" '192.0.2.99 '{n{0,2,3,4},m{1,01,02},other} >>/etc/hosts
}

lay_out_case() {
    rm -rf /etc/slurm/*.conf /etc/head/{gres,job_container}.conf
    printf '%s\n' "${CONF_LINES[@]}" | cat - common.conf >/etc/head/slurm.conf
    printf '%s\n' "${NEED_LINES[@]}" >>/etc/head/slurm.conf
    [[ -z $CONTAINER_CONF ]] || echo "$CONTAINER_CONF" >/etc/head/job_container.conf
    ((${#GRES_LINES[@]} == 0)) || printf '%s\n' "${GRES_LINES[@]}" >/etc/head/gres.conf
    [[ $SOURCE != default ]] || copy_config_to_node
    find /etc/head /etc/slurm -name '*.conf' -exec touch -d '1 minute ago' {} +
    hostname "$HOST"
    nvml "count=$CARDS" "cpu_mask=$CPU_MASK" "init=$NVML_STATUS"
    rsmi_gpus "$CARDS"
    procfs_gpus "$CARDS" 'NVIDIA A100-SXM4-40GB'
}

# Fails if the controller refuses its own files, which leaves nothing to compare.
restart_controller() {
    [[ ! -v pids[slurmctld] ]] || halt slurmctld
    rm -rf /var/spool/slurm{ctl,}d/* /site/small/* /run/slurm /run/nodegate /var/log/lab/-f
    start_on_head slurmctld slurmctld -D
    eventually serves_or_has_died
    is_running slurmctld
}

serves_or_has_died() { has_ended slurmctld || { says :6817 on_head ss -Hltn && says 'is UP' on_head scontrol ping; }; }

# slurmd sleeps and retries in some cases where it would never succeed.
is_decided() {
    has_ended slurmd || says 'SlurmdStartTime=[0-9]|INVALID_REG' on_head scontrol show node ||
        grep -Eqs 'fatal: |Retrying in|Waiting for gres.conf|Unable to register' /var/log/lab/{slurmd,-f}
}

stock_slurmd_registers() {
    local is_valid=false
    start slurmd env "${environment[@]}" slurmd -D "${options[@]}"
    eventually is_decided
    if is_running slurmd && on_head scontrol --oneliner show node >records &&
        grep 'SlurmdStartTime=[0-9]' records | grep -Eq 'State=IDLE(\+DYNAMIC_[A-Z]+)? '; then
        is_valid=true
    fi
    pkill -KILL -P "${pids[slurmd]}" || true
    halt slurmd
    $is_valid
}

# releases SECONDS: a hold goes on past its own deadline while there is no controller.
releases() {
    local status=0
    env "${environment[@]}" timeout "$1" nodegate hold --set on_timeout=fail -- "${options[@]}" \
        &>ours || status=$?
    ((status == 0 || status == 124 || status == 3)) || fail "nodegate exited with $status: $(<ours)"
    ((status == 0))
}

# Where Slurm refuses a node that nodegate releases, as docs/slurm.md lists.
is_listed_difference() {
    [[ ${options[0]-} == -Z ]] && grep -q 'core specification' errors
}

describe_case() {
    echo "case $1: $2"
    echo "  on $HOST, with $CARDS cards: ${environment[*]} slurmd ${options[*]@Q} ($SOURCE)"
    printf '  slurm.conf: %s\n' "${CONF_LINES[@]}" "${NEED_LINES[@]}"
    printf '  gres.conf: %s\n' "${GRES_LINES[@]}"
    sed 's/^/  /' errors ours
}

# play_cases FIRST LAST
play_cases() {
    local seed verdict valid=0 invalid=0 void=0 listed=0 wrong=0
    prepare
    for seed in $(seq "$1" "$2"); do
        generate_case "$seed"
        lay_out_case
        restart_controller || { ((++void)) && continue; }
        if stock_slurmd_registers; then verdict=valid; else verdict=invalid; fi
        grep -Ehs 'error|fatal' /var/log/lab/{slurmd,-f,slurmctld} |
            grep -Eiv 'state file|to recover|backup state|\.old|cgroup|mpi|RSMI:|NVML: Failed to get' | tail -n 6 >errors || true
        restart_controller
        if [[ $verdict == valid ]]; then
            ((++valid))
            releases 90 || { ((++wrong)) && describe_case "$seed" 'a valid node was held'; }
        else
            ((++invalid))
            ! is_listed_difference || { ((++listed)) && continue; }
            ! releases 3 || { ((++wrong)) && describe_case "$seed" 'an invalid node was released'; }
        fi
    done
    rm -f /var/log/lab/*
    ((wrong == 0)) || fail "$wrong disagreements"
    echo "$valid valid, $invalid invalid ($listed of them in listed ways), $void refused by the controller"
    ((valid > 0 && invalid > 0))
}

test_cases_1_to_15() { play_cases 1 15; }

test_cases_16_to_30() { play_cases 16 30; }
