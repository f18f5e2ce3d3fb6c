# The manual's commands and samples, run as they are printed.
# shellcheck shell=bash

test_the_trial_roll_out() {
    start_cluster
    expect 0 'The gate is on' as_documented docs/guide.md trial
    echo '[rdma]' >>/etc/nodegate/nodegate.toml
    sed -i '1i timeout = 1' /etc/nodegate/nodegate.toml
    boot_systemd slurmd.service
    eventually node_is IDLE
    expect 1 'though the node was not ready' nodegate status
}

test_the_roll_out_shows_what_would_be_drained_before_anything_is() {
    start_cluster
    copy_config_to_node
    boot_systemd slurmd.service
    long_job
    echo 'retired:/x /old nfs defaults' >/etc/fstab
    fenced docs/guide.md trial >/root/trial.sh
    in_systemd bash -e /root/trial.sh
    in_systemd systemctl restart slurmd
    eventually says '0 drained, 1 warned of.*mount:/old' as_documented docs/guide.md preview
    throughout 2 not node_has '(DRAIN|FAIL)'
    job_is 1 RUNNING

    echo '# The defaults.' >"$CONFIG"
    eventually reason_is 'nodegate: mount:/old: *'
}

test_the_roll_out_shows_a_faulty_idle_node_as_held() {
    start_cluster
    copy_config_to_node
    boot_systemd slurmd.service
    eventually node_is IDLE
    echo 'retired:/x /old nfs defaults' >/etc/fstab
    fenced docs/guide.md trial >/root/trial.sh
    in_systemd bash -e /root/trial.sh
    in_systemd systemctl restart --no-block slurmd
    eventually says '1 held, 0 drained.*mount:/old' as_documented docs/guide.md preview
}

test_the_way_out_at_night() {
    start_cluster
    printf 'timeout = "1h"\n[rdma]\n' >/etc/nodegate/nodegate.toml
    install_drop_in hold
    boot_systemd slurmd.service
    eventually comment_is 'nodegate: rdma*'
    fenced docs/troubleshooting.md look >/root/look.sh
    expect 0 'slurmd is being held.*waiting +rdma.*rdma waiting' in_systemd bash /root/look.sh
    fenced docs/troubleshooting.md disable >/root/disable.sh
    in_systemd bash -e /root/disable.sh
    eventually node_is IDLE
    eventually comment_is ''
}

test_a_container_entry_point() {
    start_cluster
    printf 'timeout = 1\n[rdma]\n' >/etc/nodegate/nodegate.toml
    fenced docs/recipes.md entry-point >start.sh
    start slurmd sh start.sh --conf-server head
    eventually node_is 'IDLE\+DRAIN'
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
}

test_an_init_container() {
    start_controller
    fenced docs/recipes.md init-container >start.sh
    start init sh start.sh
    eventually logged init 'no SRV record'
    start_dns
    write_resolv_conf
    expect_end init 0
}

test_a_wait_script_in_one_line() {
    rdma_port mlx5_0 ACTIVE
    expect 0 '1 check ready' as_documented docs/nhc.md wait
}

test_the_sample_scenario() {
    eval "$(fenced docs/testing.md sample)"
    test_a_job_waits_for_the_fabric
}

test_the_man_pages_example() {
    rdma_port mlx5_0 ACTIVE
    sed -n '/^\.EX/,/^\.EE/ { /^\.E/!p }' /opt/nodegate/share/man/man3/libnodegate.3 >example.c
    gcc -Wall -Werror -I/opt/nodegate/include example.c /opt/nodegate/lib/libnodegate.so
    LD_LIBRARY_PATH=/opt/nodegate/lib ./a.out
}

test_the_man_page_has_every_command_and_flag() {
    local word
    for word in $(nodegate --help | sed -n 's/^  \([a-z]*\)  .*/\1/p' | grep -vx help) \
        $(nodegate hold --help | grep -Eo '^ +(-., )?--[a-z]+' | grep -Eo '[a-z]{2,}' | grep -vx before); do
        expect 0 . grep -E "^\.B[IR]? (\\\\-\\\\-)?$word\b" /opt/nodegate/share/man/man1/nodegate.1
        expect 0 . grep -E "^\| \`(nodegate |--)$word\b" /src/docs/command-line.md
    done
    [[ $word == help ]]
    for word in before-mounts node; do
        expect 0 . grep -F -e "\-\-$word" /opt/nodegate/share/man/man1/nodegate.1
        expect 0 . grep -F -e "--$word" /src/docs/command-line.md
    done
}
