# `nodegate status`, and the metrics.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

METRICS=/run/nodegate/nodegate.prom

test_a_hold_is_shown_while_it_lasts_and_afterwards() {
    expect 1 '^No hold has run' nodegate status
    expect_json '.checks == [] and .decision == null' nodegate status --json
    start_controller
    rdma_port mlx5_0 INIT
    umask 077
    start_gated_slurmd --set rdma.ports=1
    umask 022
    eventually says '^slurmd is being held.*controller +\|#+\| waiting' nodegate status
    grep -x 'nodegate_holding 1' $METRICS
    start_dns
    write_resolv_conf
    eventually logged slurmd 'munge ready'
    sleep 1
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
    expect 0 '^slurmd was released.*node +\|\.+#? +\| ready after.*rdma cost the most.*no subnet manager' \
        "${AS_NOBODY[@]}" nodegate status
    expect_json '.decision == "released" and .slowest == "rdma" and (.is_running | not)' \
        nodegate status --json
    grep -x 'nodegate_ready 1' $METRICS
}

test_a_killed_hold_and_a_broken_config_are_named() {
    start hold nodegate hold
    eventually says 'being held' nodegate status
    halt hold
    expect 1 '^The hold was killed' nodegate status
    nodegate hold --set prots=1 --set auto=false
    expect 0 'warning: .*prots.*going on without' nodegate status
    grep -x 'nodegate_hold_error 1' $METRICS
    echo '{"format"' >/run/nodegate/status.json
    expect 3 'cannot read /run/nodegate/status.json' nodegate status
}

test_a_recovery_is_shown() {
    start_cluster
    start_gated_slurmd --set rdma.ports=1 --timeout 1
    eventually node_is 'IDLE\+DRAIN'
    expect 1 'with the node out of service.*rdma: 0 of 1' nodegate status
    grep -x 'nodegate_ready 0' $METRICS
    rdma_port mlx5_0 ACTIVE
    expect 0 'returned the node' nodegate recover
    expect 0 'was returned to service' nodegate status
    grep -x 'nodegate_ready 1' $METRICS
}

test_prometheus_takes_the_metrics_whatever_a_check_is_called() {
    as_documented docs/status.md metrics
    printf '%s\n' 'auto = false' '[network]' "name = 'a\"} 1 \\'" >>/etc/nodegate/nodegate.toml
    nodegate hold
    local folder=/var/lib/prometheus/node-exporter
    expect 0 '^$' promtool check metrics <$folder/nodegate.prom
    start exporter prometheus-node-exporter --collector.disable-defaults --collector.textfile \
        --collector.textfile.directory=$folder --web.listen-address=127.0.0.1:9100
    eventually says $'\nnode_textfile_scrape_error 0.*\nnodegate_ready 1' curl -s 127.0.0.1:9100/metrics
    fenced docs/status.md alerts >rules.yml
    expect 0 SUCCESS promtool check rules rules.yml
}

test_the_metrics_only_ever_appear_whole() {
    strace -f -o calls -e trace=%file nodegate hold --set auto=false --set network.interface=eth0
    expect 0 $'^[0-9]+ +rename[^\n]*$' grep -F .prom\" calls
}

test_metrics_go_elsewhere_if_they_can_and_stop_nothing() {
    nodegate hold --set auto=false --set metrics_file=/tmp/new/a.prom
    grep -x 'nodegate_ready 1' /tmp/new/a.prom
    rm /run/nodegate/released
    fuse_mount dead /dead hang
    expect 0 'not writing /dead/a.prom' nodegate hold --set auto=false --set metrics_file=/dead/a.prom
    rm /run/nodegate/released
    expect 0 'cannot write /src/a.prom: read-only' nodegate hold --set auto=false --set metrics_file=/src/a.prom
}
