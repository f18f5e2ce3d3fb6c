# Random boots under the default policy. `make soak` plays hundreds; a seed always gives the same plot.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

test_seed_1() { random_boot 1; }
test_seed_2() { random_boot 2; }
test_seed_5() { random_boot 5; }
test_seed_6() { random_boot 6; }
test_seed_7() { random_boot 7; }
test_seed_33() { random_boot 33; }

CONDITIONS=(dns fabric mount marker gpu)
MISHAPS=(kill_gate kill_workers restart_controller)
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

# The job is submitted first, and passes only if all conditions have been up together by its start.
flip() {
    tell "$1 goes $([[ -v is_up[$1] ]] && echo down || echo up)"
    if [[ -v is_up[$1] ]]; then
        unset "is_up[$1]"
        "$1_down"
    else
        is_up[$1]=yes
        ((${#is_up[@]} < ${#CONDITIONS[@]})) || touch /tmp/was-ready
        "$1_up"
    fi
}

# The lab has a PID namespace of its own, so these are the scenario's processes.
kill_workers() { pgrep -f -- --nodegate-worker | xargs -r kill -KILL 2>/dev/null || true; }

kill_gate() {
    [[ -e /tmp/was-ready ]] || is_registered || kill -KILL "$(</tmp/main-pid)" 2>/dev/null || true
}

restart_controller() {
    stop slurmctld
    sleep 1
    start_on_head slurmctld slurmctld -D
    eventually says 'is UP' on_head scontrol ping
}

# What systemd does with the drop-in and Restart=on-failure.
# shellcheck disable=SC2016 # The script expands them.
write_service() {
    script /usr/local/bin/service \
        'run() { "$@" & echo $! >/tmp/main-pid; wait $!; }' \
        'until [[ -e /tmp/stopping ]]; do' \
        '    [[ $1 == plugin ]] || run nodegate hold || continue' \
        '    nodegate recover & recovery=$!' \
        '    [[ -e /tmp/stopping ]] || run slurmd -D' \
        '    kill $recovery; sleep 0.3' \
        'done'
}

# The service may be between two programs, so each look sends the signal again.
has_stopped() { has_ended service || { kill -TERM "$(</tmp/main-pid)" 2>/dev/null && false; }; }

stop_slurmd() {
    touch /tmp/stopping
    eventually has_stopped
    rm /tmp/stopping
}

set_the_scene() {
    way=hold operators_reason=''
    ! chance 3 || { way=plugin && plugstack optional; }
    gpu_cluster gpu:1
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
    on_head scontrol update NodeName=n1 Comment="$SITE_COMMENT"
    if chance 5; then
        tell 'an operator drains the node'
        operators_reason='bad DIMM'
        on_head scontrol update NodeName=n1 State=DRAIN Reason="$operators_reason"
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
        if chance 4; then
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

SITE_COMMENT='rack 4 | row B'

random_boot() {
    dice=$(($1 * 2654435761 % 2147483648))
    set_the_scene
    submit 'test -e /tmp/was-ready'
    write_service
    start service /usr/local/bin/service "$way"
    play_the_boot

    if chance 3; then
        tell 'nothing more comes, and slurmd is stopped'
        sleep 6
        stop_slurmd
        [[ -e /tmp/was-ready ]] || job_is 1 PENDING
        start service /usr/local/bin/service "$way"
    fi
    local condition
    for condition in "${CONDITIONS[@]}"; do
        [[ -v is_up[$condition] ]] || { sleep 0.3 && flip "$condition"; }
    done

    eventually is_registered
    eventually comment_is "$SITE_COMMENT"
    if [[ $operators_reason ]]; then
        throughout 2 reason_is "$operators_reason"
        job_is 1 PENDING
    else
        eventually not says 'PENDING|RUNNING|COMPLETING' job_state 1
        job_is 1 COMPLETED
        eventually node_is IDLE
    fi
    stop_slurmd
}
