# GPUs at a job's start and end. The stand-in's card 1 is /dev/nvidia0, and so Slurm's first.
# shellcheck shell=bash disable=SC2016,SC2154,SC2034 # Jobs expand their own variables; the lab shares ours.

# gpu_node hooked_node|unwatched_node programs|plugin CONFIG_LINES...
gpu_node() {
    NODE_KEYS='CPUs=2 Gres=gpu:2'
    conf_lines GresTypes=gpu SlurmdParameters=config_overrides SelectTypeParameters=CR_CPU
    install_fake_nvml
    nvml count=2
    devices /dev/nvidia{0,1}
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/head/gres.conf
    "$@"
    start stray sleep infinity
    forget_nvml_calls
}

keeps_the_card_from_the_next_job() {
    gpu_node "$@"
    submit --gres=gpu:1 "echo ${pids[stray]} >/run/nvml/processes.1"
    submit --gres=gpu:2 true
    eventually reason_is 'nodegate: gpu: GPU 1 *job 1 left 1 process on it* \[at the end of job 1\]'
    expect 1 'job 1 left 1 process' nodegate check
    throughout 3 job_is 2 PENDING
    job_is 1 COMPLETED
    is_running stray
}

test_a_process_left_on_a_card_drains_until_it_has_gone() {
    keeps_the_card_from_the_next_job hooked_node programs '[gpu]' 'interval = 1'
    nvml processes.1=none
    eventually job_is 2 COMPLETED
    eventually says null jq '.store.state.ledger.baseline["freed:gpus"]' /run/nodegate/status.json
}

test_the_same_with_the_plugin_and_no_watch() {
    keeps_the_card_from_the_next_job unwatched_node plugin '[gpu]' 'interval = 1'
    nvml processes.1=none
    eventually job_is 2 COMPLETED
}

# The second job's Epilog is late, and comes while the first one's runs the test.
test_a_load_test_on_the_card_is_no_leftover() {
    script /usr/local/bin/burn '[[ -e /tmp/armed ]] || exit 0' \
        'echo $$ | tee /run/nvml/processes.0 >/run/nvml/processes.1' 'touch /tmp/burning' \
        'until [[ -e /tmp/finish ]]; do sleep 0.1; done'
    script /etc/slurm/epilog 'while [[ $SLURM_JOB_ID == 2 && ! -e /tmp/burning ]]; do /bin/sleep 0.1; done' \
        'exec /opt/nodegate/bin/nodegate-epilog'
    conf_lines Epilog=/etc/slurm/epilog
    gpu_node hooked_node none '[command]' 'run = ["/usr/local/bin/burn"]' 'only_idle = true'
    touch /tmp/armed
    submit --gres=gpu:1 'sleep infinity'
    submit --gres=gpu:1 'sleep infinity'
    eventually job_is 2 RUNNING
    on_head scancel 1 2
    eventually says '^2$' pgrep -cf '^/opt/nodegate/bin/nodegate-epilog'
    throughout 5 not logged watch 'found at'
}

test_a_release_accepts_what_is_left() {
    keeps_the_card_from_the_next_job hooked_node programs
    on_head nodegate release n1
    eventually job_is 2 COMPLETED
}

test_memory_that_is_freed_within_job_wait_is_no_fault() {
    JOB_WAIT=40 gpu_node hooked_node programs
    submit --gres=gpu:1 'echo 30000 >/run/nvml/used_mib.1'
    submit --gres=gpu:2 true
    eventually logged watch 'job 1 left 29.* GiB'
    throughout 2 job_is 2 PENDING
    nvml used_mib.1=0
    eventually job_is 2 COMPLETED
    watch_is '.drains == 0'
}

test_another_jobs_card_is_not_looked_at() {
    gpu_node hooked_node programs
    submit --gres=gpu:1 "echo ${pids[stray]} >/run/nvml/processes.1; sleep infinity"
    eventually test -s /run/nvml/processes.1
    submit --gres=gpu:1 true
    eventually job_is 2 COMPLETED
    eventually node_is MIXED
    expect 0 '^0$' cards_asked
    job_is 1 RUNNING
}

test_a_hung_driver() {
    gpu_node hooked_node programs '[gpu]' 'interval = 1'
    nvml init=hang
    submit --gres=gpu:1 "$NOTE_NODE"
    eventually is_requeued 1
    reason_is 'nodegate: gpu: *did not answer*\[at the start of job 1\]'
    [[ ! -e /tmp/ran ]]
    rm /run/nvml/init
    eventually job_is 1 COMPLETED
}

test_a_driver_that_is_slower_than_job_wait_is_no_fault() {
    JOB_WAIT=0 gpu_node hooked_node programs
    nvml init_ms=3000
    submit --gres=gpu:1 true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
    watch_is '.drains == 0'
}
