# A node in service, with a watch.
# shellcheck shell=bash disable=SC2016,SC2034 # Scripts expand their own variables; the lab shares ours.

CONFIG=/etc/nodegate/nodegate.toml

# watch_config POLICY LINES...: with times that suit a test. The file is replaced in one step.
watch_config() {
    printf '%s\n' "watch = \"$1\"" 'watch_interval = 1' "watch_grace = ${GRACE:-1}" \
        "watch_settle = ${SETTLE:-1}" "watch_trial = ${TRIAL:-0}" "${@:2}" >$CONFIG.new
    mv $CONFIG.new $CONFIG
}

watch_is() { [[ $(jq ".watch | $1" /run/nodegate/status.json) == true ]]; }

is_at_rest() { watch_is .is_record_clear; }

boot_and_watch() {
    start_gated_slurmd
    eventually node_is IDLE
    start watch nodegate watch
    eventually is_at_rest
}

rails() {
    local rail
    for rail in 0 1; do rdma_port "mlx5_$rail" ACTIVE; done
    rdma_port mlx5_2 DOWN
}

# watched_rails POLICY LINES...
watched_rails() {
    watch_config "$@"
    rails
    start_cluster
    boot_and_watch
}

calls_to_the_controller() {
    on_head sdiag | sed -En 's/.*REQUEST_(UPDATE_NODE|NODE_INFO_SINGLE) .* count:([0-9]+).*/\2/p' | paste -sd ' '
}

long_job() {
    submit 'until [ -e /tmp/finish ]; do sleep 0.1; done'
    eventually job_is 1 RUNNING
}

# drains_and_returns REASON FAULT CURE: on a node that is in service.
drains_and_returns() {
    long_job
    submit true
    eval "$2"
    eventually reason_is "nodegate: $1"
    grep -x 'nodegate_ready 0' /run/nodegate/nodegate.prom
    touch /tmp/finish
    eventually job_is 1 COMPLETED
    throughout 2 job_is 2 PENDING
    eval "$3"
    eventually job_is 2 COMPLETED
    eventually node_is IDLE
    eventually watch_is '.drains == 1 and (.is_drained | not)'
}

# Before the controller starts.
two_gpus() {
    gpu_cluster gpu:2
    install_fake_nvml
    nvml count=2
    devices /dev/nvidia{0,1}
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/head/gres.conf
}

cluster_with_two_gpus() {
    two_gpus
    start_cluster
    copy_config_to_node
}

watched_gpus() {
    watch_config drain
    cluster_with_two_gpus
    boot_and_watch
}
