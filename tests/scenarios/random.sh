# Random boots under the default policy. `make soak` plays hundreds; a seed always gives the same plot.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

test_seed_1() { random_boot 1; }
test_seed_2() { random_boot 2; }
test_seed_5() { random_boot 5; }
test_seed_6() { random_boot 6; }
test_seed_7() { random_boot 7; }
test_seed_33() { random_boot 33; }
test_seed_170() { random_boot 170; }

CONDITIONS=(dns fabric mount marker gpu)
MISHAPS=(kill_gate kill_watch kill_workers controller_restarts controller_loses_writes controller_stands_by
    operator_drains operator_resumes operator_comments operator_reboots)
declare -A is_up

# roll SIDES: into $rolled. Bash's own generator differs between its versions.
roll() {
    dice=$(((dice * 1103515245 + 12345) % 2147483648))
    rolled=$((dice / 65536 % $1))
}

chance() { roll "$1" && ((rolled == 0)); }

tell() { echo "$SECONDS s: $*" >>/var/log/lab/plot; }

dns_up() { start_dns && write_resolv_conf; }
dns_down() { stop dns; }
fabric_up() { rdma_port mlx5_0 ACTIVE; }
fabric_down() { rdma_port mlx5_0 INIT; }
marker_up() { touch /tmp/provisioned; }
marker_down() { rm /tmp/provisioned; }
gpu_up() { devices /dev/gpu0; }
gpu_down() { rm /dev/gpu0; }

mount_up() {
    [[ ! -v pids[server] ]] || revive server /scratch
    fuse_mount server /scratch answer
}

mount_down() {
    revive server /scratch
    fuse_mount server /scratch hang
}

has_fetched() { [[ -e /run/slurm/conf/slurm.conf ]] && pgrep -x slurmd >/dev/null; }

# slurm.conf gives the controller's address, so a slurmd that has fetched it works without DNS.
are_all_met() {
    local condition
    for condition in "${CONDITIONS[@]}"; do
        [[ -v is_up[$condition] ]] || { [[ $condition == dns ]] && has_fetched; } || return
    done
}

# The job is submitted first, and passes only if all conditions have been met together by its start.
flip() {
    tell "$1 goes $([[ -v is_up[$1] ]] && echo down || echo up)"
    if [[ -v is_up[$1] ]]; then
        unset "is_up[$1]"
        "$1_down"
    else
        is_up[$1]=yes
        ! are_all_met || touch /tmp/was-ready
        "$1_up"
    fi
}

# The lab has a PID namespace of its own, so these are the scenario's processes.
kill_workers() { pgrep -f -- --nodegate-worker | xargs -r kill -KILL 2>/dev/null || true; }

kill_gate() {
    [[ -e /tmp/was-ready ]] || is_registered || kill -KILL "$(</tmp/main-pid)" 2>/dev/null || true
}

kill_watch() { [[ ! -s /tmp/watch-pid ]] || kill -KILL "$(</tmp/watch-pid)" 2>/dev/null || true; }

queue_job() { job=$(on_head sbatch --parsable --output=/dev/null --wrap 'test -e /tmp/was-ready'); }

is_kept_out() {
    [[ -e /tmp/was-ready ]] || node_has '(DRAIN|FAIL)' || { node_has NOT_RESPONDING && not says :6818 ss -Hltn; }
}

# exposing COMMAND...: it may return an unready node to service until nodegate's next read. So the job
# is taken off the queue meanwhile, and must not have started before.
exposing() {
    if [[ -e /tmp/was-ready ]]; then
        "$@"
        return
    fi
    job_is "$job" PENDING
    on_head scancel "$job"
    "$@"
    eventually is_kept_out
    queue_job
}

# It forgets which nodes do not respond.
controller_restarts() { exposing restart_controller; }

controller_loses_writes() {
    [[ ! -e /tmp/was-ready ]] || return 0
    exposing lose_last_writes
    site_comment=$FIRST_COMMENT operators_reason=$first_reason
}

controller_stands_by() {
    kill -STOP "${pids[slurmctld]}"
    sleep 3
    kill -CONT "${pids[slurmctld]}"
}

# keeping KEY VALUE UPDATE...: Slurm has no compare-and-set, so an operator's change can fall between
# nodegate's read and its write. Here it is made until it has lasted a second.
keeping() {
    on_head scontrol update NodeName=n1 "${@:3}"
    sleep 1
    [[ $(node_line "$1") == *"$2" ]] || { tell 'the change met a write of ours' && on_head scontrol update NodeName=n1 "${@:3}"; }
}

operator_drains() {
    [[ ! -e /tmp/was-ready ]] || was_drained_when_ready=yes
    operators_reason='bad DIMM'
    keeping Reason "$operators_reason" State=DRAIN Reason="$operators_reason"
}

# Slurm refuses it for a node in service, and reports an error for one that has not registered.
try_resume() { on_head scontrol update NodeName=n1 State=RESUME 2>/dev/null || true; }

operator_resumes() {
    operators_reason=''
    exposing try_resume
}

operator_comments() {
    site_comment="moved at $SECONDS"
    keeping Comment "$site_comment" Comment="$site_comment"
}

# It is the last mishap, since Slurm chooses when the reboot happens.
operator_reboots() {
    operators_reason='' MISHAPS=(kill_workers) is_rebooting=yes
    on_head scontrol reboot nextstate=RESUME reason=upgrade n1
}

# What systemd does with the drop-in, and what a reboot does.
# shellcheck disable=SC2016 # The scripts expand them.
write_service() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting' 'kill -KILL "$(</tmp/main-pid)"'
    script /usr/local/bin/service \
        'run() { "${boot[@]}" "$@" & echo $! >/tmp/main-pid; wait $!; }' \
        'watch() { until "${boot[@]}" "${@}" nodegate watch & echo $! >/tmp/watch-pid; wait $!; do sleep 1; done; }' \
        'until [[ -e /tmp/stopping ]]; do' \
        '    [[ $1 == plugin ]] || run "${@:2}" nodegate hold || continue' \
        '    watch "${@:2}" & watcher=$!' \
        '    [[ -e /tmp/stopping ]] || run slurmd -D' \
        '    kill $watcher "$(</tmp/watch-pid)"; sleep 0.3' \
        '    rm /tmp/rebooting 2>/dev/null || continue' \
        '    rm -rf /run/nodegate/{released,status.json} /var/lib/nodegate/run/status.json /run/slurm; sleep 4' \
        '    boot=(unshare --time --boottime "-$(($(cut -d . -f 1 /proc/uptime) - 1))")' \
        'done'
}

start_service() { start service /usr/local/bin/service "$way" "${SKEWED[@]}"; }

# The service may be between two programs, so each look sends the signal again.
has_stopped() { has_ended service || { kill -TERM "$(</tmp/main-pid)" 2>/dev/null && false; }; }

stop_slurmd() {
    touch /tmp/stopping
    eventually has_stopped
    rm /tmp/stopping
}

set_the_scene() {
    way=hold operators_reason='' site_comment=$FIRST_COMMENT is_rebooting='' was_drained_when_ready='' SKEWED=()
    ! chance 3 || { way=plugin && plugstack optional; }
    gpu_cluster gpu:1
    SLURM_CONF_LINES+=$'\nRebootProgram=/usr/local/bin/reboot-node'
    mkdir -p /etc/head /scratch /run/nodegate
    echo 'Name=gpu File=/dev/gpu0' >/etc/head/gres.conf
    start_controller
    # A plugin comes too late for the first fetch.
    if [[ $way == plugin ]] || chance 3; then
        copy_config_to_node
        CONDITIONS=("${CONDITIONS[@]:1}")
    fi
    roll 4
    printf '%s\n' "timeout = $((2 + 2 * rolled))" '[rdma]' '[file]' 'path = "/tmp/provisioned"' \
        '[mount]' 'path = "/scratch"' 'timeout = 2' >/etc/nodegate/nodegate.toml
    tell "through $way, with ${CONDITIONS[*]}; $(head -n 1 /etc/nodegate/nodegate.toml)"

    roll 5
    case $rolled in
    0) tell '/run is read-only' && mount -t tmpfs -o ro tmpfs /run/nodegate ;;
    1) tell '/run is full' && mount -t tmpfs -o size=4k tmpfs /run/nodegate && echo >/run/nodegate/filler ;;
    esac
    on_head scontrol update NodeName=n1 Comment="$site_comment"
    if chance 5; then
        tell 'an operator drains the node'
        operators_reason='bad DIMM'
        on_head scontrol update NodeName=n1 State=DRAIN Reason="$operators_reason"
    fi
    first_reason=$operators_reason
    save_controller_state
    if chance 3; then
        roll 2
        tell "nodegate's clock is off by $((60 - 120 * rolled)) s"
        late_clock $((60 - 120 * rolled)) -DCLOCK_GETTIME
    fi
    local condition
    for condition in "${CONDITIONS[@]}"; do
        chance 2 || flip "$condition"
    done
}

play_the_boot() {
    local steps
    roll 10
    for ((steps = 3 + rolled; steps > 0; steps--)); do
        roll 7
        sleep "0.$((3 + rolled))"
        if chance 3; then
            roll ${#MISHAPS[@]}
            tell "${MISHAPS[rolled]}"
            "${MISHAPS[rolled]}"
        else
            roll ${#CONDITIONS[@]}
            local condition=${CONDITIONS[rolled]}
            # Faults that come after the node was ready are a health check's business.
            { [[ -v is_up[$condition] ]] && chance 2; } || [[ -e /tmp/was-ready ]] || flip "$condition"
        fi
    done
}

FIRST_COMMENT='rack 4 | row B'

random_boot() {
    dice=$(($1 * 2654435761 % 2147483648))
    set_the_scene
    queue_job
    write_service
    start_service
    play_the_boot

    if chance 3 && [[ ! $is_rebooting ]]; then
        tell 'nothing more comes, and slurmd is stopped'
        sleep 6
        stop_slurmd
        [[ -e /tmp/was-ready ]] || job_is "$job" PENDING
        start_service
    fi
    local condition
    for condition in "${CONDITIONS[@]}"; do
        [[ -v is_up[$condition] ]] || { sleep 0.3 && flip "$condition"; }
    done

    eventually is_registered
    eventually comment_is "$site_comment"
    if [[ $operators_reason ]]; then
        throughout 2 reason_is "$operators_reason"
        node_has DRAIN
        [[ $was_drained_when_ready ]] || job_is "$job" PENDING
        not job_is "$job" FAILED
    else
        eventually not says 'PENDING|RUNNING|COMPLETING' job_state "$job"
        job_is "$job" COMPLETED
        eventually node_is IDLE
        eventually comment_is "$site_comment"
    fi
    stop_slurmd
}
