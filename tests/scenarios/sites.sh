# The main job, with no config, on Slurm as sites really install and start it.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# Boots under systemd with DNS, gres.conf and the fabric all late, and last boot's drain in place.
boot_on_a_bad_night() {
    gpu_cluster gpu:3
    mkdir -p /etc/head
    echo "$PLACEHOLDER" >/etc/head/gres.conf
    card 0000:3b:00.0 mlx5_0
    rdma_port mlx5_0 INIT
    start_controller
    on_head scontrol update NodeName=n1 State=DRAIN Reason='nodegate: rdma: 0 of 1 port active'
    submit --gres=gpu:3 'grep ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state'
    install_drop_in hold
    boot_systemd slurmd.service
}

survives_each_incident() {
    eventually journal_has 'controller waiting: .*(no SRV record|ctl)'
    throughout 2 unit_is slurmd activating
    start_dns
    write_resolv_conf
    eventually journal_has 'gres waiting: .*gres.conf gives n1 0 of the 3 gpu'
    devices /dev/nvidia{0..2}
    echo 'Name=gpu File=/dev/nvidia[0-2]' >/etc/head/gres.conf
    on_head scontrol reconfigure
    eventually journal_has 'gres ready'
    throughout 2 is_unregistered
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
    not logged slurmctld 'lower than configured|too low'
    not journal_has 'DNS SRV lookup failed|Gres Name=gpu Type=.null. Count=0|sackd\['
    eventually is_at_rest
}

# As in a later boot, whose fabric comes only after the deadline.
shows_the_cause_then_drains_and_returns() {
    in_systemd systemctl stop slurmd
    rm -rf /run/nodegate
    printf 'timeout = "6s"\n[rdma]\n' >/etc/nodegate/nodegate.toml
    rdma_port mlx5_0 INIT
    in_systemd systemctl start --no-block slurmd
    eventually comment_is 'nodegate: rdma*'
    eventually node_is 'IDLE\+DRAIN'
    reason_is 'nodegate: rdma*'
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    comment_is ''
}

does_the_main_job() {
    boot_on_a_bad_night
    survives_each_incident
    shows_the_cause_then_drains_and_returns
}

test_google_clouds_options() {
    echo 'SLURMD_OPTIONS="--conf-server=ctl:6817-6830"' >/etc/default/slurmd
    does_the_main_job
}

test_slurm_built_from_source() {
    source_built_slurm
    does_the_main_job
}

test_slurm_on_a_late_share() {
    slurm_on_a_share
    boot_on_a_bad_night
    eventually journal_has '/apps/slurm/sbin/slurmd, which slurmd.service names, does not exist yet'
    in_systemd mount --bind /srv/apps /apps
    survives_each_incident
    shows_the_cause_then_drains_and_returns
}

test_auth_slurm() {
    auth_slurm
    does_the_main_job
}

test_a_sysconfdir_outside_the_prefix_is_found() {
    source_built_slurm
    start_controller
    cp /etc/head/* /etc/site/slurm/
    # A packaged Slurm's leftover must not be taken for it.
    echo 'NodeName=another' >/etc/slurm/slurm.conf
    expect 0 'configuration is /etc/site/slurm/slurm.conf' nodegate check
    install_drop_in hold
    boot_systemd slurmd.service
    eventually node_is IDLE
}

test_setup_says_which_slurm_it_found() {
    expect 0 $'slurmd: /usr/sbin/slurmd[^\n]*\nscontrol: /usr/bin/scontrol\nThe gate is on' nodegate-setup on
    expect 0 '^slurmd: /usr/sbin/slurmd' as_documented docs/slurm.md which
    slurm_on_a_share
    PATH=${PATH#*:}
    expect 0 'warning: a hold will wait for slurmd: /apps/slurm/sbin/slurmd' nodegate-setup on
    echo 'slurmd_path = "/srv/apps/slurm/sbin/slurmd"' >/etc/nodegate/nodegate.toml
    expect_json '.slurmd == "/srv/apps/slurm/sbin/slurmd" and .scontrol == "/srv/apps/slurm/bin/scontrol"
        and .warnings == []' nodegate which --json
    rm /srv/apps/slurm/bin/scontrol
    expect 0 $'scontrol: not found\nwarning: .* a hold cannot show its cause' nodegate-setup on
    rm /etc/nodegate/nodegate.toml {/etc,/lib}/systemd/system/slurmd.service
    expect 0 $'slurmd: not found\n.*warning: no slurmd was found' nodegate-setup on
    expect 1 'slurmd: not found' nodegate which
    expect 0 'warning: no slurmd was found' nodegate check
}

test_a_sites_conditions_survive_and_only_debian_12s_is_lifted() {
    local debians=ConditionPathExists=/etc/slurm/slurm.conf
    start_cluster
    sed "/^Condition/d; s|^\[Unit\]|&\n$debians\nConditionPathExists=!/run/login|" \
        /lib/systemd/system/slurmd.service >/etc/systemd/system/slurmd.service
    install_drop_in hold
    unit_file slurmd.service.d/gpu.conf '[Unit]' 'ConditionHost=gpu*'
    boot_systemd slurmd.service
    is_turned_away() {
        in_systemd systemctl daemon-reload
        in_systemd systemctl restart slurmd
        says ConditionResult=no in_systemd systemctl show slurmd
    }
    is_turned_away
    in_systemd nodegate-setup off
    is_turned_away
    in_systemd nodegate-setup on
    rm /etc/systemd/system/slurmd.service.d/{gpu,configless}.conf
    touch /run/login
    is_turned_away
    rm /run/login
    not is_turned_away
    eventually node_is IDLE
}

test_auth_slurm_leaves_a_socket_that_is_in_use_alone() {
    auth_slurm
    start_cluster
    start sackd sackd -D -f /etc/head/slurm.conf
    eventually test -S /run/slurm/sack.socket
    local before
    before=$(stat -c '%i %z' /run/slurm/sack.socket)
    for _ in {1..20}; do
        expect 0 'releasing slurmd' nodegate hold
        rm -r /run/nodegate
    done
    start hold nodegate hold --set rdma.ports=1
    eventually comment_is 'nodegate: rdma*'
    [[ $(stat -c '%i %z' /run/slurm/sack.socket) == "$before" ]]
    SLURM_CONF=/etc/head/slurm.conf expect 0 NodeName=n1 scontrol show node n1
}

test_auth_slurm_inside_slurmd_shows_the_cause() {
    auth_slurm
    plugstack optional rdma.ports=1
    start_cluster
    start_slurmd
    eventually comment_is 'nodegate: rdma*'
    rdma_port mlx5_0 ACTIVE
    expect 0 '^n1$' on_head srun --quiet hostname
    expect 0 NodeName=n1 scontrol show node n1
    comment_is ''
}

test_auth_slurm_without_sackd_holds_and_says_what_is_lost() {
    auth_slurm
    rm /usr/sbin/sackd
    start_cluster
    start_gated_slurmd --set rdma.ports=1
    eventually logged slurmd 'warning: .*auth/slurm needs sackd'
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
}

test_a_guess_does_not_outlast_resume_timeout_without_scontrol() {
    cloud_cluster 20
    without_packaged_slurm
    cp /usr/lib/head-programs/slurmd /usr/sbin/
    echo 'gone /a gpfs noauto' >/etc/fstab
    submit true
    eventually test -e /tmp/power
    new_boot
    PATH=${PATH#*:} start_gated_slurmd
    eventually job_is 1 COMPLETED
    logged slurmd 'mount:/a: no longer waited for'
    logged slurmd 'warning: .*scontrol is neither beside slurmd nor in PATH'
}

test_variables_reach_slurmd_through_env_and_files_that_only_systemd_finds() {
    start_controller
    mkdir -p /etc/site /etc/slurmd.d
    cp /etc/head/* /etc/site/
    echo NODE=n1 >/etc/slurmd.d/name.env
    # shellcheck disable=SC2016 # systemd expands it.
    unit_file slurmd.service.d/site.conf '[Service]' 'EnvironmentFile=/etc/slurmd.d/*.env' ExecStart= \
        "$(sed -n 's|^ExecStart=\(.*\)|ExecStart=/usr/bin/env SLURM_CONF=/etc/site/slurm.conf \1|p' \
            /lib/systemd/system/slurmd.service)"' -N ${NODE}'
    hostname another
    install_drop_in hold
    boot_systemd slurmd.service
    eventually node_is IDLE
    journal_has 'configuration is /etc/site/slurm.conf'
    journal_has 'node ready: this is n1'
}

test_a_slurmd_that_runs_in_another_root_is_not_waited_for() {
    without_slurmd
    unit_file slurmd.service '[Service]' 'ExecStart=/usr/sbin/chroot /srv/image /opt/sbin/slurmd -D'
    expect 0 'warning: no slurmd was found' nodegate hold --timeout 5 --set on_timeout=fail
}
