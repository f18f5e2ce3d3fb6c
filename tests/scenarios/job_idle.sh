# Load tests, which run between jobs: the keys `only_idle` and `interval`.
# shellcheck shell=bash disable=SC2016,SC2154,SC2034 # Jobs expand their own variables; the lab shares ours.

LOAD_TEST=('[command]' 'name = "burn"' 'run = ["/usr/local/bin/burn"]' 'only_idle = true')

load_test() {
    script /usr/local/bin/burn 'echo begin >>/tmp/events' 'sleep 1' \
        'while [[ -e /tmp/block ]]; do sleep 0.1; done' 'echo end >>/tmp/events' '[[ ! -e /tmp/bad ]]'
}

events_are() { [[ $(paste -sd ' ' /tmp/events) == "$1" ]]; }

# until_finish NAME: a job that ends once /tmp/NAME is there.
until_finish() { submit "echo $1 >>/tmp/events; until [ -e /tmp/$1 ]; do sleep 0.1; done"; }

runs_between_jobs() {
    load_test
    NODE_KEYS=CPUs=2
    conf_lines SlurmdParameters=config_overrides SelectTypeParameters=CR_CPU
    "$@" "${LOAD_TEST[@]}"
    : >/tmp/events
    until_finish a
    eventually events_are a
    until_finish b
    eventually events_are 'a b'
    expect 0 'burn +not run, since the node has a job' nodegate check
    touch /tmp/a
    eventually job_is 1 COMPLETED
    touch /tmp/block /tmp/b
    eventually events_are 'a b begin'
    submit 'echo c >>/tmp/events'
    throughout 2 job_is 3 PENDING
    rm /tmp/block
    eventually events_are 'a b begin end c begin end'
}

test_it_runs_after_the_last_job_and_before_the_next() { runs_between_jobs hooked_node programs; }

test_it_does_so_with_no_watch() { runs_between_jobs unwatched_node plugin; }

test_an_allocation_without_a_step_is_a_job() {
    load_test
    NODE_KEYS=CPUs=2
    conf_lines SlurmdParameters=config_overrides SelectTypeParameters=CR_CPU
    hooked_node programs "${LOAD_TEST[@]}"
    : >/tmp/events
    on_head salloc --quiet --no-shell
    submit true
    eventually job_is 2 COMPLETED
    eventually node_is MIXED
    events_are ''
    on_head scancel 1
    eventually events_are 'begin end'
}

test_its_interval_spaces_its_runs() {
    load_test
    hooked_node programs "${LOAD_TEST[@]}" 'interval = "1h"'
    : >/tmp/events
    submit true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
    events_are ''
}

test_its_failure_drains_and_it_runs_while_drained_until_it_passes() {
    load_test
    hooks programs
    watch_config drain 'job_wait = 0' "${LOAD_TEST[@]}"
    start_cluster
    boot_and_watch
    : >/tmp/events
    throughout 3 events_are ''
    submit 'touch /tmp/bad'
    eventually reason_is 'nodegate: burn: * \[at the end of job 1\]'
    submit 'echo job >>/tmp/events'
    eventually says 'begin.*begin.*begin' cat /tmp/events
    job_is 2 PENDING
    rm /tmp/bad
    eventually job_is 2 COMPLETED
    [[ $(paste -sd ' ' /tmp/events) == *' end job'* ]]
}

test_a_job_that_an_operator_lets_in_cuts_it_short() {
    load_test
    hooks programs
    watch_config drain "${LOAD_TEST[@]}"
    rails
    start_cluster
    boot_and_watch
    : >/tmp/events
    touch /tmp/block
    rdma_port mlx5_1 DOWN
    eventually events_are begin
    rdma_port mlx5_1 ACTIVE
    # Its run keeps the node out, although nothing fails.
    throughout 4 node_has DRAIN
    submit '! pgrep -x burn'
    on_head scontrol update NodeName=n1 State=RESUME
    rm /usr/local/bin/burn
    script /usr/local/bin/burn true
    eventually job_is 1 COMPLETED
}

test_interval_sets_how_often_the_watch_runs_a_check() {
    script /usr/local/bin/note 'echo "$1" >>/tmp/runs'
    hooked_node none '[[command]]' 'run = ["/usr/local/bin/note", "usual"]' \
        '[[command]]' 'run = ["/usr/local/bin/note", "often"]' 'interval = "200ms"'
    sleep 1
    : >/tmp/runs
    eventually says '^[1-9][0-9]' grep -c often /tmp/runs
    not grep usual /tmp/runs
}
