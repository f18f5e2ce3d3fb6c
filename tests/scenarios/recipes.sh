# The manual's recipes, run as they are printed. The power cut is in storm.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

as_admin() { SLURM_CONF=/etc/head/slurm.conf as_documented "$@"; }

test_a_maintenance_window() {
    printf 'timeout = 1\n[rdma]\n' >"$CONFIG"
    idle_node_without_slurmd
    as_admin docs/recipes.md maintenance
    unplanned_boot
    start_gated_slurmd
    start watch nodegate watch
    eventually logged slurmd 'slurmd started'
    eventually says '1 warned of' on_head nodegate fleet
    reason_is maintenance
    expect 0 'rdma: 1 warned of' as_admin docs/recipes.md after-maintenance
    eventually reason_is 'nodegate: rdma*'
    on_head nodegate release n1
    eventually is_at_rest
    expect 0 '^n1$' on_head srun --quiet hostname
}

# stale_plugin SOURCE VERSION_NUMBER: as if it had been built for that Slurm.
stale_plugin() {
    mkdir -p /srv/stale
    printf '#include <slurm/slurm.h>\n#undef SLURM_VERSION_NUMBER\n#define SLURM_VERSION_NUMBER %s\n' "$2" >version.h
    gcc -shared -fPIC -D_GNU_SOURCE= -include version.h -I/opt/nodegate/include -o "/srv/stale/$1.so" "/src/slurm/$1.c" \
        -L/opt/nodegate/lib -Wl,-rpath,/opt/nodegate/lib -lnodegate
}

test_a_slurm_upgrade_with_a_stale_spank_plugin() {
    plugstack optional rdma.ports=1
    start_cluster
    copy_config_to_node
    expect 0 '^The config is valid' as_documented docs/recipes.md upgrade
    stale_plugin spank_nodegate 0x150800
    mkdir /etc/slurm/plugstack.d
    echo 'include plugstack.d/*' >/etc/slurm/plugstack.conf
    echo 'optional /srv/stale/spank_nodegate.so rdma.ports=1' >/etc/slurm/plugstack.d/gate.conf
    expect 2 'spank_nodegate.so: the plugin was built for Slurm 21.08.0, and this is' as_documented docs/recipes.md upgrade
    start_slurmd
    eventually node_is IDLE
}

test_a_slurm_upgrade_with_a_stale_features_plugin() {
    local packaged=(/usr/lib/*/slurm-wlm) major minor
    IFS=. read -r major minor < <(slurm_release)
    stale_plugin node_features_nodegate $((major << 16 | 10#$minor << 8 | 99))
    SLURM_CONF_LINES="PluginDir=${packaged[0]}:/srv/stale"$'\nNodeFeaturesPlugins=nodegate'
    write_slurm_conf
    expect 2 "built for Slurm $major.$minor.99, .* slurmctld and slurmd will not start" as_admin docs/recipes.md upgrade
    start_munged
    start_on_head slurmctld slurmctld -D
    expect_end slurmctld 1
    sed -i s,/srv/stale,/opt/nodegate/lib/nodegate, /etc/head/slurm.conf
    expect 0 '^The config is valid' as_admin docs/recipes.md upgrade
}

test_a_mixed_cluster() {
    mkdir /etc/nodegate/conf.d
    fenced docs/recipes.md common >"$CONFIG"
    fenced docs/recipes.md gpu >/etc/nodegate/conf.d/gpu.toml
    least_slurm_conf 'NodeName=gpu[001-128] Gres=gpu:8' 'NodeName=cpu[001-512]' 'PartitionName=gpu Nodes=gpu[001-128]' \
        'PartitionName=mpi Nodes=cpu[001-256]'
    { echo '$ nodegate validate --node gpu001' && nodegate validate --node gpu001; } >shown
    fenced docs/fleet.md validate | diff - shown
    expect_json '[.checks[] | select(.file).name] == ["home", "scratch"]' nodegate validate --node cpu001 --json
    expect_json '[.checks[] | select(.file).name] == ["home"]' nodegate validate --node cpu512 --json
}

test_a_configless_cloud_node() {
    { echo 'timeout = 1' && fenced docs/recipes.md cloud; } >"$CONFIG"
    SLURM_CONF_LINES='PartitionName=cloud Nodes=ALL'
    cloud_cluster 300
    submit true
    eventually test -e /tmp/power
    new_boot
    start_gated_slurmd
    eventually comment_is 'nodegate: cloud-init: *'
    throughout 3 not logged slurmd 'timed out'
    mkdir /run/cloud-init
    touch /run/cloud-init/result.json
    eventually job_is 1 COMPLETED
}

test_a_stateless_image() {
    as_documented docs/recipes.md image
    fenced docs/recipes.md overlay >"$CONFIG"
    start_cluster
    mount -t tmpfs tmpfs /var/spool/slurmd
    boot_systemd slurmd.service
    eventually comment_is 'nodegate: overlay: *'
    mkdir /etc/site
    touch /etc/site/provisioned
    expect 0 '^n1$' on_head srun --quiet hostname
}

test_slurm_built_from_source() {
    source_built_slurm
    expect 0 'slurmd: /sw/slurm/built/sbin/slurmd' as_documented docs/recipes.md from-source
    sed -i 's|^ExecStart=[^ ]*|ExecStart=/bin/sh /usr/local/bin/start-slurmd|' /etc/systemd/system/slurmd.service
    not says /sw/ nodegate which
    fenced docs/recipes.md slurmd-path >"$CONFIG"
    expect 0 'slurmd: /sw/slurm/built/sbin/slurmd' nodegate which
}

# fabric_before_mounts TIMEOUT: on a node that the controller takes for idle, with a job for it.
fabric_before_mounts() {
    idle_node_without_slurmd
    printf 'timeout = %s\n[rdma]\n[mount]\npath = "/scratch"\n' "$1" >"$CONFIG"
    fenced docs/recipes.md fstab | sed 's/^[^ ]*/tmpfs/; s/lustre/tmpfs/' >/etc/fstab
    install_drop_in hold
    boot_systemd slurmd.service remote-fs.target nodegate-fabric.service
    eventually comment_is 'nodegate: rdma*'
    node_has NOT_RESPONDING
    submit true
}

test_the_wait_for_the_fabric_before_the_mounts_is_shown_and_keeps_jobs_away() {
    fabric_before_mounts 300
    throughout 3 job_is 1 PENDING
    unit_is scratch.mount inactive
    expect 1 'The mounts and slurmd are waiting for the fabric' in_systemd /opt/nodegate/bin/nodegate status
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
    expect 0 'Restarts=0' on_head scontrol show job 1
    comment_is ''
}

test_and_shares_its_deadline_with_the_hold() {
    fabric_before_mounts 12
    eventually reason_is 'nodegate: rdma*'
    eventually unit_is slurmd active
    unit_is nodegate-fabric failed
    # The hold's clock began where the first wait had left it.
    expect_json '.checks[] | select(.name == "rdma").first_look_ms >= 12000' nodegate status --json
    rdma_port mlx5_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_and_a_release_excuses_the_fabric_in_both_waits_and_nothing_else() {
    fabric_before_mounts 300
    printf '[file]\npath = "/etc/provisioned"\n' >>"$CONFIG"
    on_head nodegate release n1
    eventually comment_is 'nodegate: file: *'
    touch /etc/provisioned
    eventually job_is 1 COMPLETED
}
