# Generated cases, each played on real Slurm: nodegate releases the node if and only if stock Slurm
# runs a step and a batch job on it. `make compare` plays many more.
# shellcheck shell=bash disable=SC2154 # generate_case sets the variables.

# shellcheck source=tests/lab/generate.sh
source /src/tests/lab/generate.sh

# Slurm takes up to a minute over some faults.
# shellcheck disable=SC2034 # `eventually` reads it.
PATIENCE=120

prepare() {
    start_dns
    write_resolv_conf
    start_munged
    devices /dev/accel/accel{0..8} /dev/nic{0,1}
    install_gpu_plugin nvml || true
    install_fake_nvml
    rsmi_gpus 0
    memory 1048576
    lay_out_needs
    lay_out_faults
    echo 'int nvmlInit_v2(void); int main(void) { return nvmlInit_v2(); }' | gcc -xc -o /site/use-gpu - -lnvidia-ml
    write_slurm_conf
    grep -v '^NodeName=' /etc/head/slurm.conf >common.conf
    # Only the end of an Epilog makes the controller start the next job at once.
    echo Epilog=/bin/true >>common.conf
    # Both daemons are slow to start if a node's name does not resolve.
    printf '%s\n' "$NODE_IP machine machine.$DOMAIN" '192.0.2.99 '{n{0,2,3,4},m{1,01,02},other,stranger} \
        >>/etc/hosts
    spare_head_the_damage
}

# head gets its own view of the libraries, which the node's changes do not reach.
spare_head_the_damage() {
    local own=(/usr/lib/*/slurm-wlm)
    mkdir libraries
    cp -a "${own[0]}" /usr/lib/*/libpmix.so* libraries/ 2>/dev/null || test -d libraries/slurm-wlm
    start head unshare --mount bash -c \
        "mount -t overlay overlay -o lowerdir=$PWD/libraries:${own[0]%/*} ${own[0]%/*} && echo mounted && exec sleep infinity"
    eventually logged head mounted
    ON_HEAD=(nsenter "--mount=/proc/${pids[head]}/ns/mnt" "${ON_HEAD[@]:1}")
}

lay_out_case() {
    rm -rf /etc/slurm/*.conf /etc/head/{gres,job_container}.conf /var/lib/nodegate
    printf '%s\n' "${CONF_LINES[@]}" "$(<common.conf)" "${NEED_LINES[@]}" >/etc/head/slurm.conf
    [[ -z $CONTAINER_CONF ]] || echo "$CONTAINER_CONF" >/etc/head/job_container.conf
    ((${#GRES_LINES[@]} == 0)) || printf '%s\n' "${GRES_LINES[@]}" >/etc/head/gres.conf
    [[ $SOURCE != default ]] || copy_config_to_node
    age_the_files
    hostname "$HOST"
    processors "${PROCESSORS[@]}"
    memory "$MEMORY_KIB"
    nvml "count=$CARDS" "cpu_mask=$CPU_MASK" "init=$NVML_STATUS"
    if $HAS_AMD_CARDS; then rsmi_gpus "$CARDS"; elif [[ -e /dev/dri ]]; then rsmi_gpus 0; fi
    # Each card has a copy of the list of CPUs, which only detection reads.
    [[ $CARDS == 10 && -e /dev/nvidia9 && ${GRES_LINES[*],,} != *autodetect* ]] ||
        procfs_gpus "$CARDS" 'NVIDIA A100-SXM4-40GB'
}

age_the_files() { find /etc/head /etc/slurm -name '*.conf' -exec touch -d '1 minute ago' {} +; }

# with_fault COMMAND...: the controller must have read its files by now.
with_fault() {
    local conf=/etc/head/slurm.conf
    [[ $SOURCE != default ]] || conf=/etc/slurm/slurm.conf
    [[ -z $OLD_OPTION ]] || { echo "$OLD_OPTION" >>$conf && age_the_files; }
    ((${#DAMAGE[@]} == 0)) || { cp "${DAMAGE[1]}" undamaged && "${DAMAGE[@]}"; }
    rm -rf /var/spool/slurmd/* /site/{small,noexec}/* /site/ran /run/slurm /run/nodegate /var/log/lab/-f
    "$@"
    ((${#DAMAGE[@]} == 0)) || cp undamaged "${DAMAGE[1]}"
    [[ -z $OLD_OPTION ]] || sed -i '$d' $conf
}

# Fails if the controller refuses its own files, which leaves nothing to compare.
start_fresh_controller() {
    [[ ! -v pids[slurmctld] ]] || halt slurmctld
    rm -rf /var/spool/slurmctld/*
    start_on_head slurmctld slurmctld -D
    eventually serves_or_has_died
    is_running slurmctld
}

serves_or_has_died() {
    has_ended slurmctld || { logged slurmctld 'Running as primary' && says 'is UP' on_head scontrol ping; }
}

# start_apart NAME COMMAND...: on the node, so that `end_all_of` leaves no process or mount of it.
start_apart() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    start "$1" unshare --pid --fork --mount-proc bash -c '"$@"; exit' - env "${environment[@]}" "${@:2}"
}

end_all_of() {
    {
        pkill -KILL -P "${pids[$1]}" || true
        wait "${pids[$1]}" || true
    } 2>/dev/null
    unset "pids[$1]"
}

# Sets `ours`. Nothing changes during a case, so a hold that has named a fault would go on. Were that
# ever wrong, it would show on a node that serves.
ask_nodegate() {
    local status=0
    start_apart hold nodegate hold --set on_timeout=fail -- "${options[@]}"
    eventually hold_is_decided
    ours=held
    if ! hold_names_a_fault; then
        wait "${pids[hold]}" || status=$?
        ((status == 0)) || fail "nodegate exited with $status"
        ours=released
    fi
    end_all_of hold
    ! logged hold 'panicked at|a bug in nodegate' || fail 'nodegate panicked'
}

hold_is_decided() { has_ended hold || hold_names_a_fault; }

hold_names_a_fault() {
    grep -E '^nodegate: (error: )?[a-z]+ (waiting|failed): ' /var/log/lab/hold | grep -Evq 'must stay so|no answer yet'
}

# Sets `slurms`.
ask_slurm() {
    local node
    slurms=fails
    : >/var/log/lab/srun
    start_apart slurmd slurmd -D "${options[@]}"
    eventually registration_is_decided
    node=$(sed -En '/SlurmdStartTime=[0-9]/ s/^NodeName=([^ ]*) .*State=IDLE(\+DYNAMIC_[A-Z]+)? .*/\1/p' records)
    if is_running slurmd && [[ $node ]] && runs_jobs "$node"; then slurms=serves; fi
    grep -Ehs 'error|fatal' /var/log/lab/{slurmd,-f,slurmctld,srun} >errors || true
    end_all_of slurmd
}

# slurmd sleeps and retries in some cases where it would never succeed.
registration_is_decided() {
    : >records
    has_ended slurmd ||
        grep -Eqs 'fatal: |Retrying in|Waiting for gres.conf|Unable to register' /var/log/lab/{slurmd,-f} ||
        { grep -qs 'slurmd started on' /var/log/lab/{slurmd,-f} && on_head scontrol --oneliner show node >records &&
            grep -Eq 'SlurmdStartTime=[0-9]|INVALID_REG' records; }
}

# runs_jobs NODE: srun is served at once, and the end of its job starts the batch job. So neither
# waits for the scheduler's next round.
runs_jobs() {
    local place=("--nodelist=$1" --exclusive --chdir=/) job=': >/site/ran'
    # Slurm may not notice a dead driver, but a job on such a node does.
    ! grep -q "^NodeName=$1 .* Gres=[^ ]*gpu" records || job="/site/use-gpu && $job"
    on_head sbatch "${place[@]}" --priority=1 --output=/dev/null --wrap "$job" &>/var/log/lab/srun || return
    start_on_head srun srun "${place[@]}" --priority=2 echo the step ran
    eventually jobs_are_decided
    halt srun
    logged srun '^the step ran' && [[ -e /site/ran ]] && ! job_was_lost
}

job_was_lost() { logged slurmctld 'drain_nodes|state set to DRAIN|[Rr]equeu.*JobId|(rolog|pilog) (launch )?(fail|error)'; }

jobs_are_decided() {
    job_was_lost || has_ended slurmd ||
        { has_ended srun && { ! logged srun '^the step ran' || logged slurmctld '_job_complete: JobId=1 .*done'; }; }
}

# Where Slurm refuses a node that nodegate releases, as docs/slurm.md lists.
is_listed_difference() {
    [[ ${options[0]-} == -Z ]] && grep -q 'core specification' errors
}

describe_case() {
    echo "case $1: nodegate $ours a node that $slurms"
    echo "  on $HOST, with $CARDS cards: ${environment[*]} slurmd ${options[*]@Q} ($SOURCE)"
    echo "  machine: $HWLOC_SYNTHETIC, $MEMORY_KIB KiB ${DAMAGE[*]}"
    printf '  slurm.conf: %s\n' "${CONF_LINES[@]}" "${NEED_LINES[@]}" ${OLD_OPTION:+"$OLD_OPTION"}
    printf '  gres.conf: %s\n' "${GRES_LINES[@]}"
    { grep -Eiv 'state file|to recover|backup state|\.old|###|RSMI:|NVML: Failed to get' errors || true; } |
        tail -n 6 | sed 's/^/  /' - /var/log/lab/hold
}

# play_cases FIRST LAST
play_cases() {
    local seed ours slurms valid=0 invalid=0 void=0 listed=0 wrong=0
    prepare
    for seed in $(seq "$1" "$2"); do
        echo "$seed" >/var/log/lab/seed
        generate_case "$seed"
        lay_out_case
        start_fresh_controller || { ((++void)) && continue; }
        with_fault ask_nodegate
        # Stock Slurm must not find the hold's changes.
        ! logged slurmctld 'update_node' || start_fresh_controller
        with_fault ask_slurm
        if [[ $slurms == serves ]]; then ((++valid)); else ((++invalid)); fi
        case $ours/$slurms in
        released/serves | held/fails) continue ;;
        released/fails) ! is_listed_difference || { ((++listed)) && continue; } ;;
        esac
        ((++wrong)) && describe_case "$seed"
    done
    rm -f /var/log/lab/*
    ((wrong == 0)) || fail "$wrong disagreements"
    echo "$valid serve, $invalid do not ($listed of them in listed ways), $void refused by the controller"
    ((valid > 0 && invalid > 0))
}

test_cases_1_to_15() { play_cases 1 15; }

test_cases_16_to_30() { play_cases 16 30; }
