# Trouble of nodegate's own is not the node's: busy locks, killed workers, shortages, a bad /run.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

UNKNOWN='nodegate cannot run this check now'

configure() { printf '%s\n' "$@" >/etc/nodegate/nodegate.toml; }

# watch_strictly LINES...: one look that fails drains the node.
watch_strictly() {
    configure 'watch = "drain"' 'watch_interval = 1' 'watch_grace = 0' "$@"
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
    start watch nodegate watch
    eventually says '"is_record_clear": ?true' nodegate status --json
}

was_never_drained() {
    throughout 3 node_is IDLE
    is_running watch
    not logged watch 'drained'
}

# Each run adds a line to /tmp/runs, and lasts while /tmp/stall exists.
stalling_program() {
    : >/tmp/runs
    script /srv/check 'echo >>/tmp/runs' 'while [ -e /tmp/stall ]; do sleep 0.1; done'
}

has_runs() { (($(wc -l </tmp/runs) >= $1)); }

signal_workers() { pkill "-$1" -x nodegate-worker; }

test_a_check_by_hand_beside_the_watch_drains_nothing() {
    script /srv/check 'echo >>/tmp/runs' 'sleep 3'
    watch_strictly '[command]' 'run = ["/srv/check"]'
    : >/tmp/runs
    eventually has_runs 1
    expect 0 '/srv/check passed' nodegate check --only command
    was_never_drained
}

test_two_tables_with_one_command_take_turns() {
    script /srv/check 'mkdir /tmp/alone || exit' 'sleep 2' 'rmdir /tmp/alone'
    configure 'auto = false' '[[command]]' 'run = ["/srv/check"]' '[[command]]' 'run = ["/srv/check"]'
    expect 0 'passed.*passed' nodegate check
    expect 0 ready nodegate wait
}

test_a_run_that_gets_no_turn_or_too_short_a_one_is_unknown() {
    local check=(nodegate check --only command --set command.run=/srv/check)
    script /srv/check 'echo >>/tmp/runs' 'while [ -e /tmp/stall ]; do sleep 0.1; done' '[ ! -e /tmp/hang ] || sleep 600' \
        'touch /tmp/hang'
    touch /tmp/stall /tmp/runs
    start first "${check[@]}"
    eventually has_runs 1
    expect 1 "$UNKNOWN.*still under way" "${check[@]}" --set command.timeout=2
    start second "${check[@]}" --set command.timeout=8
    throughout 2 not has_runs 2
    rm /tmp/stall
    expect_end first 0
    expect_end second 1
    logged second "$UNKNOWN.*too little time"
}

test_a_program_that_hangs_for_each_caller_in_turn_is_hung() {
    local check=(nodegate check --only command --set command.run=/srv/check --set command.timeout=4)
    stalling_program
    touch /tmp/stall
    start first "${check[@]}"
    eventually has_runs 1
    sleep 1
    expect 1 '/srv/check (is )?hung' "${check[@]}"
}

test_nodegate_health_does_not_wait_for_its_last_run() {
    stalling_program
    touch /tmp/stall
    configure 'health_program = ["/srv/check"]' 'health_timeout = "1h"'
    start first nodegate-health
    eventually has_runs 1
    start second nodegate-health
    eventually has_ended second
    logged second 'still under way'
    rm /tmp/stall
    expect_end first 0
}

test_a_second_process_sees_a_hung_mount_whose_caller_was_killed_early() {
    local check=(nodegate check --only mount --set mount.path=/dead)
    fuse_mount dead /dead hang
    start first "${check[@]}" --set mount.timeout=1h --timeout 1h
    eventually logged dead request
    halt first
    eventually says '^1$' stuck_processes
    expect 1 '/dead is hung' "${check[@]}" --set mount.timeout=2
    says '^1$' stuck_processes
}

test_a_killed_idle_worker_drains_nothing() {
    rdma_port mlx5_0 ACTIVE
    watch_strictly '[rdma]' 'ports = 1'
    local signal
    for signal in KILL TERM KILL; do
        eventually signal_workers $signal
        sleep 1.5
    done
    was_never_drained
}

test_a_task_whose_worker_is_killed_is_tried_again() {
    stalling_program
    local signal
    for signal in KILL SEGV; do
        : >/tmp/runs
        touch /tmp/stall
        start check nodegate check --only command --set command.run=/srv/check
        eventually has_runs 1
        signal_workers $signal
        # The first run has outlived its worker.
        throughout 1 not has_runs 2
        rm /tmp/stall
        expect_end check 0
        has_runs 2
    done
}

test_a_worker_that_is_killed_each_time_is_unknown_and_one_that_crashes_is_not() {
    script /srv/check 'kill -KILL $PPID'
    expect 1 "$UNKNOWN.*was killed" nodegate check --only command --set command.run=/srv/check
    install_fake_nvml
    nvml init=crash
    expect 1 'NVML crashed the worker' nodegate check --only gpu --set gpu.count=4
    not logged last "$UNKNOWN"
}

test_a_lack_of_descriptors_is_unknown_in_every_watched_kind() {
    local name names=(interface route connect srv host time marker pattern share rdma gpu gres program)
    rdma_port mlx5_0 ACTIVE
    install_fake_nvml
    nvml count=1
    gpu_cluster gpu:1
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia0' >/etc/head/gres.conf
    devices /dev/nvidia0
    fuse_mount share /share answer
    compile tests/lab/fake-clock.c -shared -fPIC
    touch /run/clock-set
    ON_NODE=(env LD_PRELOAD=/tmp/fake-clock)
    watch_strictly '[[network]]' 'name = "interface"' 'interface = "eth0"' \
        '[[network]]' 'name = "route"' "route_to = '$HEAD_IP'" \
        '[[network]]' 'name = "connect"' 'connect = "head:6817"' \
        '[[dns]]' 'name = "srv"' 'srv = "_slurmctld._tcp"' '[[dns]]' 'name = "host"' 'host = "head"' \
        '[clock]' 'name = "time"' '[[file]]' 'name = "marker"' 'path = "/etc/hosts"' \
        '[[file]]' 'name = "pattern"' 'pattern = "/etc/host*"' '[mount]' 'name = "share"' 'path = "/share"' \
        '[rdma]' 'ports = 1' '[gpu]' 'count = 1' '[command]' 'name = "program"' 'run = ["true"]'

    eventually prlimit --pid "$(pgrep -ox nodegate-worker)" --nofile=4:
    eventually logged watch "$UNKNOWN"
    prlimit --pid "${pids[watch]}" --nofile=3:
    for name in "${names[@]}"; do
        eventually logged watch "\\b$name\\b.*$UNKNOWN"
    done
    prlimit --pid "${pids[watch]}" --nofile=1024:
    was_never_drained
}

test_a_lack_of_processes_is_unknown() {
    local limit user=(setpriv --reuid=$((70000 + RANDOM)) --regid=nogroup --clear-groups)
    # Which thread or worker meets a limit is a race, but none of them may blame the node.
    for limit in {1..12}; do
        "${user[@]}" prlimit --nproc="$limit" nodegate check --only dns --set dns.host=head \
            &>>/var/log/lab/checks || true
    done
    logged checks 'head is 192'
    not says waiting grep -v "$UNKNOWN" /var/log/lab/checks

    start wait "${user[@]}" nodegate wait --only dns --set dns.host=late
    eventually logged wait 'dns waiting'
    "${user[@]}" prlimit --pid "${pids[wait]}" --nproc=1:
    pkill -KILL -x nodegate-worker
    eventually logged wait "$UNKNOWN"
    echo '192.0.2.9 late' >>/etc/hosts
    "${user[@]}" prlimit --pid "${pids[wait]}" --nproc=100:
    eventually logged wait 'late is 192.0.2.9'
}

# A program on a hung mount, run again and again, is stuck only once.
only_one_gets_stuck() {
    local check=(nodegate check --only command --set 'command.run=stat -f /dead' --set command.timeout=2)
    for _ in 1 2 3; do
        expect 1 hung "${check[@]}"
    done
    eventually says '^1$' stuck_processes
}

small_run_folder() {
    mkdir -p /run/nodegate
    mount -t tmpfs -o size=64k,mode=755 tmpfs /run/nodegate
    fuse_mount dead /dead hang
}

test_stuck_programs_do_not_pile_up_on_a_full_run() {
    small_run_folder
    not cp /dev/zero /run/nodegate/filler 2>/dev/null
    only_one_gets_stuck
    rm /run/nodegate/filler
    only_one_gets_stuck
}

test_stuck_programs_do_not_pile_up_on_a_read_only_run() {
    small_run_folder
    mount -o remount,ro /run/nodegate
    only_one_gets_stuck
    revive dead /dead
    eventually nodegate check --only command --set 'command.run=stat -f /dead'
}

test_a_stuck_program_still_counts_after_run_turns_read_only() {
    small_run_folder
    only_one_gets_stuck
    not test -e /var/lib/nodegate/run/locks
    mount -o remount,ro /run/nodegate
    only_one_gets_stuck
}

test_a_lock_from_an_earlier_boot_blames_no_process_of_this_one() {
    local check=(nodegate check --only command --set 'command.run=stat -f /dead' --set command.timeout=2)
    small_run_folder
    mount -o remount,ro /run/nodegate
    only_one_gets_stuck
    umount --lazy --no-canonicalize /dead
    expect 1 'hung from an earlier run' "${check[@]}"
    cat /proc/sys/kernel/random/uuid >boot_id
    mount --bind boot_id /proc/sys/kernel/random/boot_id
    expect 0 passed "${check[@]}"
}

HOPELESS_HOLD=(nodegate hold --set rdma.ports=1 --set on_timeout=fail --timeout 0)
# As on a kernel that does not say who owns a socket.
WITHOUT_DIAG=(strace -o /dev/null -e inject=socket:error=EPROTONOSUPPORT)

test_the_socket_of_a_real_step_counts() {
    start_cluster
    start_slurmd
    submit 'touch /tmp/began; sleep 600'
    eventually test -e /tmp/began
    stop slurmd
    expect 0 'a job step is running .see /var/spool/slurmd/n1_1\.' "${HOPELESS_HOLD[@]}"
    expect 0 'a job step is running .see /var/spool/slurmd/n1_1\.' "${WITHOUT_DIAG[@]}" "${HOPELESS_HOLD[@]}"
}

test_a_users_socket_whose_path_leads_to_roots_file_is_no_step() {
    mkdir /srv/roots
    touch /srv/roots/x_1.2
    "${AS_NOBODY[@]}" mkdir /tmp/mine
    start user "${AS_NOBODY[@]}" perl -MSocket -e '$name = pack_sockaddr_un("/tmp/mine/x_1.2");
        socket S, AF_UNIX, SOCK_STREAM, 0; bind S, $name; listen S, 1;
        socket C, AF_UNIX, SOCK_STREAM, 0; connect C, $name or die; warn "connected"; sleep'
    eventually logged user connected
    "${AS_NOBODY[@]}" sh -c 'mv /tmp/mine /tmp/away && ln -s /srv/roots /tmp/mine'
    # Some systems follow no other user's link in /tmp.
    chmod -t /tmp
    expect 1 'slurmd must not start' "${HOPELESS_HOLD[@]}"
    expect 1 'slurmd must not start' "${WITHOUT_DIAG[@]}" "${HOPELESS_HOLD[@]}"
}

test_locks_have_fixed_modes_under_any_umask() {
    local mask
    for mask in 0 077; do
        rm -rf /run/nodegate
        (umask $mask && nodegate check --only command --set command.run=true >/dev/null)
        expect 0 $'^d755\nf600$' sh -c 'find /run/nodegate/locks -printf "%y%m\n" | sort -u'
        expect 0 '^755$' stat -c %a /run/nodegate
    done
}

test_a_slurmd_that_is_held_through_an_upgrade_is_released() {
    cp -a /opt/nodegate /tmp/nodegate
    mount --bind /tmp/nodegate /opt/nodegate
    script /srv/check 'cat /proc/$PPID/comm >>/tmp/parents' 'test -e /tmp/ready'
    plugstack required command.run=/srv/check
    start_cluster
    submit true
    start_slurmd
    eventually grep -qs nodegate-worker /tmp/parents
    script /opt/nodegate/newer 'exec /opt/nodegate/bin/nodegate --nodegate-worker=0.0.0'
    mv /opt/nodegate/newer /opt/nodegate/lib/nodegate/worker
    eventually grep -q slurmd /tmp/parents
    job_is 1 PENDING
    touch /tmp/ready
    eventually job_is 1 COMPLETED
}
