# What a job needs for as long as the node serves: slurmd itself, munged, the spool, the Prolog and the Epilog.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

# is_shown PATTERN: by the status and the metrics.
is_shown() {
    eventually says "NOT ready.*$1" nodegate status
    expect 1 '' nodegate status
    expect_json '.state == "waiting"' nodegate status --json
    grep -x 'nodegate_ready 0' /run/nodegate/nodegate.prom
}

# is_shown_everywhere PATTERN: also by the record, and so by fleet.
is_shown_everywhere() {
    is_shown "$1"
    eventually says "slurmd +n1 .*$1|n1.*$1" on_head nodegate fleet --json
}

is_back() {
    eventually says 'nodegate_ready 1' grep -x 'nodegate_ready 1' /run/nodegate/nodegate.prom
    eventually node_is IDLE
    eventually comment_is ''
    expect 0 '' nodegate status
    expect 0 '' on_head nodegate fleet
}

# A plugin that ends slurmd while /run/fault exists, which no check can know.
failing_plugin() {
    echo '#include <slurm/spank.h>
        #include <unistd.h>
        SPANK_PLUGIN(site, 1)
        int slurm_spank_init(spank_t spank, int count, char **arguments) {
            if (access("/run/fault", F_OK)) return 0;
            slurm_error("site: no licence");
            return -1;
        }' | gcc -shared -fPIC -xc -o /site.so -
    touch /run/fault
    echo 'required /site.so' >/etc/slurm/plugstack.conf
}

# fails_at_its_start WAY
fails_at_its_start() {
    install_drop_in "$1"
    submit true
    boot_systemd slurmd.service
    is_shown_everywhere 'slurmd exited with status 1; its last error: .*site: no licence'
    eventually journal_has '(starting slurmd.service.*){2}'
    job_is 1 PENDING
    rm /run/fault
    PATIENCE=120 eventually job_is 1 COMPLETED
    is_back
}

test_a_slurmd_that_exits_after_its_release_is_shown_and_started_again() {
    own_files
    failing_plugin
    fails_at_its_start hold
}

test_so_is_one_that_exits_before_the_plugin_can_hold_it() {
    own_files
    failing_plugin
    echo 'optional /opt/nodegate/lib/nodegate/spank_nodegate.so' >>/etc/slurm/plugstack.conf
    fails_at_its_start in-process
}

test_its_error_is_found_in_its_own_log_and_under_watch_boot() {
    watch_config boot
    SLURM_CONF_LINES=SlurmdLogFile=/var/log/slurmd-%n.log
    own_files
    failing_plugin
    fails_at_its_start hold
    eventually unit_is nodegate-recover.service inactive
}

test_one_that_systemd_keeps_restarting_is_never_shown_as_ready() {
    own_files
    failing_plugin
    install_drop_in hold
    unit_file slurmd.service.d/site.conf '[Service]' Restart=always RestartSec=3 'ExecStartPre=/bin/sleep 1'
    boot_systemd slurmd.service
    eventually jq -e '.. | .is_followed? // empty' /run/nodegate/status.json
    is_shown 'slurmd exited with status 1'
    throughout 6 grep -qx 'nodegate_ready 0' /run/nodegate/nodegate.prom
    rm /run/fault
    is_back
}

test_without_systemd_it_is_shown_until_somebody_starts_it() {
    SLURM_CONF_LINES=SlurmdLogFile=/var/log/slurmd.log
    own_files
    failing_plugin
    start_gated_slurmd
    expect_end slurmd 1
    start watch nodegate watch
    is_shown_everywhere 'slurmd is not running; its last error: .*site: no licence'
    expect 0 'warning: slurmd is not running' nodegate check
    rm /run/fault
    start_slurmd
    is_back
}

test_a_slurmd_that_dies_in_service_gets_no_job() {
    watch_config drain
    own_files
    boot_and_watch
    halt slurmd
    is_shown_everywhere 'slurmd is not running'
    node_is 'IDLE\+NOT_RESPONDING'
    submit true
    throughout 2 job_is 1 PENDING
    start_gated_slurmd
    eventually job_is 1 COMPLETED
    is_back
}

# in_service_under_systemd POLICY [WAY]
in_service_under_systemd() {
    watch_config "$1"
    own_files
    install_drop_in "${2:-hold}"
    boot_systemd slurmd.service
    eventually node_is IDLE
}

kill_slurmd() { in_systemd bash -c 'kill -KILL "$(systemctl show --value --property=MainPID slurmd.service)"'; }

test_a_killed_slurmd_is_started_again_and_its_job_goes_on() {
    in_service_under_systemd drain
    eventually is_at_rest
    long_job
    eventually pgrep slurmstepd
    kill_slurmd
    eventually journal_has 'slurmd has failed; starting slurmd.service'
    eventually unit_is slurmd.service active
    in_systemd touch /tmp/finish
    eventually job_is 1 COMPLETED
    is_back
}

test_a_slurmd_that_is_stopped_on_purpose_stays_so() {
    in_service_under_systemd drain
    eventually is_at_rest
    in_systemd bash -c 'kill "$(systemctl show --value --property=MainPID slurmd.service)"'
    is_shown_everywhere 'slurmd (has been stopped|is not running)'
    throughout 5 unit_is slurmd.service inactive
    in_systemd systemctl start slurmd.service
    is_back
}

# The new watch starts before the plugin has run, and finds the stop still stored.
test_a_restart_with_the_plugin_leaves_the_node_in_service() {
    plugstack required
    in_service_under_systemd drain in-process
    for _ in 1 2 3; do
        eventually is_at_rest
        in_systemd systemctl restart slurmd.service
        # The controller's own ping would end a wrong NOT_RESPONDING only after 100 s.
        eventually node_is IDLE
        throughout 2 node_is IDLE
    done
    is_back
}

test_with_no_watch_the_status_still_follows_the_unit() {
    own_files
    install_drop_in hold
    ln -sf /dev/null /etc/systemd/system/nodegate-recover.service
    boot_systemd slurmd.service
    eventually node_is IDLE
    kill_slurmd
    is_shown 'slurmd was killed by signal 9'
    in_systemd systemctl start slurmd.service
    is_back
}

test_a_slurmd_that_cannot_register_is_shown() {
    watch_config drain
    SLURM_CONF_LINES=$'SlurmdLogFile=/var/log/slurmd.log\nMessageTimeout=2'
    own_files
    stop slurmctld
    start_gated_slurmd
    eventually logged slurmd 'slurmd started'
    start watch nodegate watch
    is_shown 'slurmd has not registered \(cannot reach the controller.*its last error: Unable to register'
    start_slurmctld
    is_back
}

test_an_outage_of_the_controller_says_nothing_against_a_slurmd_that_has_registered() {
    watch_config drain
    SLURM_CONF_LINES=MessageTimeout=1
    own_files
    boot_and_watch
    stop slurmctld
    stop watch
    start watch nodegate watch
    eventually logged watch 'cannot reach the controller'
    throughout 10 says 'The node is ready' nodegate status
}

test_a_spool_that_turns_read_only() {
    watch_config drain
    spool_cluster rw
    start_slurmd
    eventually node_is IDLE
    mount -o remount,bind,ro /spool
    submit true
    eventually loses_job_or_node
    mount -o remount,bind,rw /spool
    halt slurmd slurmctld
    rm -rf /spool/* /var/spool/slurmctld/*
    start_slurmctld

    boot_and_watch
    mount -o remount,bind,ro /spool
    eventually reason_is 'nodegate: slurmd: SlurmdSpoolDir: /spool takes no writes: read-only*'
    submit true
    throughout 1 job_is 1 PENDING
    mount -o remount,bind,rw /spool
    eventually job_is 1 COMPLETED
}

test_the_spool_in_use_stays_watched_while_slurm_conf_names_another() {
    watch_config drain
    spool_cluster rw
    boot_and_watch
    sed -i 's|=/spool|=/other|' /etc/slurm/slurm.conf
    mount -o remount,bind,ro /spool
    eventually reason_is 'nodegate: slurmd: SlurmdSpoolDir: /spool takes no writes*'
}

test_a_task_prolog_that_was_there_at_boot_is_required_beside_a_prolog() {
    watch_config drain
    script /task true
    SLURM_CONF_LINES=$'Prolog=/bin/true\nTaskProlog=/task'
    own_files
    boot_and_watch
    rm /task
    eventually reason_is 'nodegate: slurmd: TaskProlog: /task does not exist, although*'
    script /task true
    eventually node_is IDLE
}

test_a_spool_that_is_removed() {
    watch_config drain
    own_files
    boot_and_watch
    rm -r /var/spool/slurmd
    eventually reason_is 'nodegate: slurmd: SlurmdSpoolDir: /var/spool/slurmd does not exist*'
}

test_an_epilog_that_is_saved_with_windows_line_ends() {
    watch_config drain
    script /epilog true
    SLURM_CONF_LINES=Epilog=/epilog
    own_files
    boot_and_watch
    sed -i 's/$/\r/' /epilog
    eventually reason_is 'nodegate: slurmd: Epilog: /epilog has Windows line ends*'
    submit true
    script /epilog true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
}

test_an_edit_of_slurms_files_drains_nothing_and_what_it_adds_is_watched_once_it_works() {
    watch_config drain
    script /old true
    SLURM_CONF_LINES=Prolog=/old
    own_files
    boot_and_watch
    sed -i 's|=/old|=/new|; $a AuthInfo=socket=/absent\nNoSuchKey=1' /etc/slurm/slurm.conf
    eventually says 'Prolog is new in .* /new does not exist' nodegate status
    throughout 3 says 'The node is ready' nodegate status
    sed -i '/absent\|NoSuchKey/d' /etc/slurm/slurm.conf
    script /new true
    rm /old
    eventually not says 'is new in' nodegate status
    throughout 2 says 'The node is ready' nodegate status
    watch_is '.drains == 0'
    rm /new
    eventually reason_is 'nodegate: slurmd: Prolog: /new does not exist*'
}

test_a_munged_that_dies() {
    watch_config drain
    start_cluster
    # The node gets a munged of its own, so that the controller keeps its.
    start own_munged munged --foreground --force --key-file=/run/munge/key --socket=/run/munge/own \
        --pid-file=/run/munge/own.pid
    copy_config_to_node
    echo AuthInfo=socket=/run/munge/own >>/etc/slurm/slurm.conf
    boot_and_watch
    stop own_munged
    submit true
    eventually logged slurmd 'Munge decode failed'
    not job_is 1 COMPLETED
    is_shown 'munged does not answer'
    start own_munged munged --foreground --force --key-file=/run/munge/key --socket=/run/munge/own \
        --pid-file=/run/munge/own.pid
    eventually says 'The node is ready' nodegate status
}
