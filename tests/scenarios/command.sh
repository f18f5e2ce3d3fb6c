# Site programs, nodegate-health, and the small checks: file, munge and clock.
# shellcheck shell=bash disable=SC2016,SC2034 # Scripts expand their own variables; the lab reads ours.

# runs LINES...: one look at a script with these lines. TIMEOUT limits it.
runs() {
    script /srv/check "$@"
    nodegate check --only command --set command.run=/srv/check --set "command.timeout=${TIMEOUT:-60}"
}

test_arguments_stay_text_and_the_environment_is_clean() {
    # Listed into a file, because the ends of a pipe would be in the list.
    script /srv/check 'ls /proc/$$/fd >/srv/fds' 'printf "[%s]" "$@" "$PWD" "$(xargs </srv/fds)"' \
        'env -u PWD -u SHLVL -u _ | sort' 'exit 1'
    echo 'NodeName=gpu7 NodeHostname=n1' >/etc/slurm/slurm.conf
    SECRET=1 expect 1 'output: \[a b\]\[\$\(id\);\]\[/\]\[0 1 2 255\]PATH=[a-z/:]+ \| SLURMD_NODENAME=gpu7'$'\n' \
        nodegate check --only command --set 'command.run=["/srv/check", "a b", "$(id);"]' 7</dev/null
    expect 2 'no shell reads this' nodegate check --set 'command.run=true | false'
    expect 2 'absolute path' nodegate check --set command.run=./check
    expect 1 '/srv/absent does not exist yet' nodegate check --only command --set command.run=/srv/absent
}

test_a_program_that_floods_its_output() {
    expect 1 'exited with 1; its last output: y \| y \| the end' runs 'yes | head -c 200M' 'echo the end >&2' 'exit 1'
    TIMEOUT=1 expect 1 'hung .*output: y \| y \| y' runs yes
    expect 1 'output: \\u\{1b\}\[2J%n' runs 'printf "\e[2J%%n"' 'exit 1'
}

test_children_that_are_left_behind_are_ended() {
    expect 0 passed runs 'sleep 601 &' 'set -m' 'sleep 602 &'
    eventually not pgrep -f 'sleep 60[12]'
    TIMEOUT=1 expect 1 hung runs 'trap "" TERM' 'exec >&- 2>&-' 'timeout 700 sleep 603'
    eventually not pgrep -f 'sleep 603'
    expect 0 passed runs 'trap "" TERM' 'kill 0'
}

test_a_program_dies_with_a_killed_gate() {
    start wait nodegate wait --only command --set 'command.run=sleep 604'
    eventually pgrep -x sleep
    halt wait
    eventually not pgrep -x sleep
}

test_a_health_check_that_blocks_in_scontrol_is_quoted() {
    write_slurm_conf
    start_munged
    copy_config_to_node
    TIMEOUT=1 expect 1 'hung and was killed at its timeout; its last output: marking n1 online' \
        runs 'echo "marking $SLURMD_NODENAME online"' 'scontrol update NodeName=n1 State=RESUME'
}

test_root_refuses_what_others_could_have_written() {
    local check=(nodegate check --only command --set command.run=/srv/site/check)
    script /srv/site/check true
    expect 0 passed "${check[@]}"
    chmod o+w /srv/site
    expect 3 'refusing to run /srv/site/check as root: /srv/site is writable by other users' "${check[@]}"
    chmod +t /srv/site
    expect 0 passed "${check[@]}"
    script /home/nobody/check true
    chown nobody /home/nobody
    ln -sf /home/nobody/check /srv/site/check
    expect 3 '/home/nobody belongs to user 65534' "${check[@]}"
    expect 0 passed setpriv --reuid=nobody --regid=nogroup --clear-groups "${check[@]}"

    printf '[command]\nrun = ["touch", "/tmp/ran"]\n' >/etc/nodegate/nodegate.toml
    chmod 666 /etc/nodegate/nodegate.toml
    expect 2 'nodegate.toml:2:1: run: refusing .* is writable by other users' nodegate check
    not test -e /tmp/ran
    echo 'slurmd_path = "/srv/site/check"' >/etc/nodegate/nodegate.toml
    expect 2 'nodegate.toml:1:1: slurmd_path: refusing .* is writable by other users' nodegate check
}

test_a_health_program_holds_registration_until_it_passes() {
    script /srv/nhc 'SLURM_CONF=/etc/head/slurm.conf scontrol show node n1 | grep -o "SlurmdStartTime=[N2]" >>/tmp/runs' \
        '[ "$(wc -l </tmp/runs)" -gt 3 ]'
    plugstack optional command.run=/srv/nhc
    start_cluster
    start_slurmd
    eventually is_registered
    expect 0 '^ *4 SlurmdStartTime=N$' uniq -c /tmp/runs
}

test_nodegate_health_returns_with_one_stuck_child_at_most() {
    expect 2 'no health_program is set' nodegate-health --set watch=boot
    script /srv/nhc 'echo checking /dead' 'exec stat -f /dead'
    printf 'health_program = ["/srv/nhc"]\nhealth_timeout = 1\n' >/etc/nodegate/nodegate.toml
    mkdir /dead
    expect 0 '/srv/nhc passed' nodegate-health
    fuse_mount dead /dead hang
    expect 1 'hung and was killed at its timeout; its last output: checking /dead' nodegate-health
    for _ in {1..5}; do
        expect 1 'from an earlier run' nodegate-health
    done
    eventually says '^1$' stuck_processes
    revive dead /dead
    eventually nodegate-health
}

test_a_filesystem_that_hangs_under_a_running_job() {
    script /lustre/nhc 'touch /tmp/checked'
    printf 'health_program = ["/lustre/nhc"]\nhealth_timeout = 1\n' >/etc/nodegate/nodegate.toml
    SLURM_CONF_LINES=$'HealthCheckProgram=/opt/nodegate/bin/nodegate-health\nHealthCheckInterval=1'
    start_cluster
    submit 'touch /tmp/began; until [ -e /tmp/finish ]; do sleep 0.1; done'
    start_slurmd
    eventually test -e /tmp/began -a -e /tmp/checked
    fuse_mount lustre /lustre hang
    eventually logged lustre request
    throughout 4 says 'Active Steps' env SLURM_CONF=/etc/head/slurm.conf scontrol show slurmd
    terminate slurmd
    expect_end slurmd 0
    start_slurmd
    eventually says 'Active Steps' env SLURM_CONF=/etc/head/slurm.conf scontrol show slurmd
    touch /tmp/finish
    eventually job_is 1 COMPLETED
    eventually says '^1$' stuck_processes
}

test_a_provisioning_marker_from_the_last_boot() {
    local marker=(--only file --set file.path=/srv/cloud/done)
    expect 1 'cannot find /srv/cloud/done: no such file' nodegate check "${marker[@]}"
    mkdir /srv/cloud
    touch -d "@$(awk '/^btime/ { print $2 - 60 }' /proc/stat)" /srv/cloud/done
    expect 0 exists nodegate check "${marker[@]}"
    start wait nodegate wait "${marker[@]}" --set file.this_boot=true
    eventually logged wait 'is from an earlier boot'
    touch /srv/cloud/done
    expect_end wait 0
}

test_munge_is_waited_for_where_slurm_conf_needs_it() {
    write_slurm_conf
    copy_config_to_node
    start wait nodegate wait
    eventually logged wait 'munge waiting: munged does not answer'
    start_munged
    expect_end wait 0
    pkill -STOP -P $$ munged
    expect 1 'munge hung' nodegate check --only munge --set munge.timeout=1
    echo 'AuthInfo=ttl=60,socket=/run/other.socket' >>/etc/slurm/slurm.conf
    expect 1 '/run/other.socket' nodegate check
    echo 'AuthType=auth/none' >>/etc/slurm/slurm.conf
    expect 0 'skipped +munge' nodegate check
}

test_a_clock_that_steps_does_not_fire_the_deadline() {
    printf 'auto = false\n[clock]\n[file]\npath = "/run/done"\n' >/etc/nodegate/nodegate.toml
    says '(ready|waiting) +clock +the clock is' nodegate check
    compile tests/lab/fake-clock.c -shared -fPIC
    start wait env LD_PRELOAD=/tmp/fake-clock nodegate wait
    eventually logged wait 'clock waiting'
    touch /run/clock-set
    eventually logged wait 'clock ready'
    throughout 1 is_running wait
    touch /run/done
    expect_end wait 0
}

# As NHC does with DETACHED_MODE=1: each run reports what the last one's background half found.
detaching_program() {
    script /srv/nhc 'set -m' '(sleep 0.5; echo 1 >/tmp/result) </dev/null &>/dev/null &' \
        'exit "$(cat /tmp/result 2>/dev/null || echo 0)"'
}

test_a_health_program_may_detach_as_under_slurmd_and_a_check_may_not() {
    detaching_program
    expect 0 passed nodegate check --only command --set command.run=/srv/nhc
    throughout 2 not test -e /tmp/result
    echo 'health_program = ["/srv/nhc"]' >/etc/nodegate/nodegate.toml
    expect 0 passed nodegate-health
    eventually test -s /tmp/result
    expect 1 'exited with 1' nodegate-health
}

test_a_typo_elsewhere_does_not_stop_the_health_program() {
    script /srv/nhc 'echo disk is full' 'exit 1'
    local typo
    for typo in $'[rdma]\nprots = 8' '[rdma' 'timeuot = 5' $'[mount]\npath = /scratch'; do
        printf '%s\n' 'health_program = ["/srv/nhc"]' "$typo" >/etc/nodegate/nodegate.toml
        expect 2 'disk is full.*nodegate.toml:[23]:' nodegate-health
    done
    chmod o+w /etc/nodegate/nodegate.toml
    not says 'disk is full' nodegate-health
}
