# A drain or DOWN of an operator's, or of Slurm's own, survives whatever its words are.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

fails_and_recovers() {
    rdma_port mlx5_1 DOWN
    eventually says 'nodegate: rdma: 1 of 2' on_head scontrol show node n1
    rdma_port mlx5_1 ACTIVE
    eventually says 'The node is ready' nodegate status
    eventually is_at_rest
}

# drained_under_a_job EPILOG
drained_under_a_job() {
    SLURM_CONF_LINES+=$'\nEpilog='$1
    watched_rails drain
    long_job
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma*'
}

test_a_failed_epilog_on_top_of_our_drain_waits_for_a_person() {
    drained_under_a_job /bin/false
    touch /tmp/finish
    eventually logged slurmd '[eE]pilog failed'
    eventually job_is 1 COMPLETED
    rdma_port mlx5_1 ACTIVE
    eventually is_at_rest
    node_is 'IDLE\+DRAIN'
    reason_is 'Drained by Slurm*Epilog*'
}

test_a_busy_node_is_plainly_drained_once_a_good_epilog_has_run() {
    drained_under_a_job /bin/true
    node_is '(ALLOCATED|MIXED)\+FAIL'
    expect 0 '1 drained' on_head nodegate fleet
    expect 0 '^n1$' on_head srun --jobid=1 --overlap hostname
    touch /tmp/finish
    eventually node_is 'IDLE\+DRAIN'
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
}

test_our_state_gives_way_to_an_operators_reboot() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES=RebootProgram=/usr/local/bin/reboot-node
    drained_under_a_job /bin/true
    on_head scontrol reboot ASAP nextstate=RESUME reason=firmware n1
    eventually node_is '(ALLOCATED|MIXED)\+DRAIN\+REBOOT_REQUESTED'
    reason_is 'firmware*'
    touch /tmp/finish
    eventually test -e /tmp/rebooting
    halt watch
    new_boot
    rdma_port mlx5_1 ACTIVE
    start_gated_slurmd
    eventually node_is IDLE
}

test_an_operators_down_in_slurms_words_is_untouched() {
    watched_rails drain
    on_head scontrol update NodeName=n1 State=DOWN Reason='reboot requested'
    fails_and_recovers
    node_is DOWN
    reason_is 'reboot requested'
}

test_an_operators_drain_in_our_words_survives_even_a_reboot() {
    SLURM_CONF_LINES=ReturnToService=2
    watched_rails drain
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    local words
    words="$(node_line Reason), so keep it out"
    on_head scontrol update NodeName=n1 State=DRAIN Reason="$words"
    fails_and_recovers
    node_has DRAIN
    eventually reason_is 'operator: *'
    halt watch
    unplanned_boot
    start_gated_slurmd
    eventually logged slurmd 'slurmd started'
    start watch nodegate watch
    eventually is_at_rest
    throughout 2 node_has DRAIN
    [[ $(node_line Reason) == "operator: $words" ]]
}

# falls_silent COMMAND...: after the boot, and after that command.
falls_silent() {
    SLURM_CONF_LINES=$'SlurmdTimeout=6\nReturnToService=0'
    watched_rails drain
    "$@"
    # Well after the hold.
    sleep 6
    halt slurmd
    eventually node_has DOWN
    start_gated_slurmd
    eventually not node_has NOT_RESPONDING
    fails_and_recovers
    node_is DOWN
    reason_is 'Not responding'
}

test_slurms_down_for_silence_is_untouched() { falls_silent true; }

test_slurms_down_for_silence_on_top_of_our_drain_stays() {
    falls_silent eval 'rdma_port mlx5_1 DOWN; eventually node_has DRAIN'
}

test_a_checks_words_stay_text() {
    script /srv/check '[ ! -e /tmp/words ] || { cat /tmp/words; exit 1; }'
    SETTLE=0 watched_rails drain '[command]' 'run = ["/srv/check"]'
    local words
    for words in 'a :  : reboot complete' '"a" \ [b@1]  é %s "' "$(printf 'é %.0s' {1..99})"; do
        echo "$words" >/tmp/words
        eventually node_has DRAIN
        rm /tmp/words
        eventually node_is IDLE
    done
}

test_a_release_that_lands_after_the_cure_excuses_no_later_fault() {
    watched_rails drain
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    local request
    request="nodegate: released by ada at $(date -u +%FT%TZ)"
    returns_and_rests
    on_head scontrol update NodeName=n1 Comment="$request | rack 4"
    rdma_port mlx5_1 DOWN
    eventually comment_is 'rack 4'
    throughout 3 reason_is 'nodegate: rdma*'
    node_has DRAIN
}

returns_and_rests() {
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
    eventually is_at_rest
}
