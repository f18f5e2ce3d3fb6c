# A slurmd built from Debian's source package with the patch, and no wrapper or plugin.
# shellcheck shell=bash disable=SC2034 # The lab shares these variables.

# build_patched_slurmd [MAKE_ARGUMENTS...]
build_patched_slurmd() {
    [[ -d /srv/slurm-source ]] || skip 'this Debian suite has no source package to count on'
    (
        cd /srv/slurm-source || exit
        patch -p1 </src/slurm/slurmd-nodegate.patch
        make -C src/slurmd/slurmd AUTOMAKE=true "$@" install
    ) &>/var/log/lab/build
    # Debian renames this folder by running autoconf, which the lab leaves out.
    ln -s slurm-wlm "/usr/lib/$(gcc -print-multiarch)/slurm"
}

patched_slurmd() {
    export PKG_CONFIG_PATH=/opt/nodegate/lib/pkgconfig
    eval "$(fenced docs/install.md patch-variables)"
    # The tree was configured without them.
    build_patched_slurmd CPPFLAGS="$CPPFLAGS"
}

full_test_the_patch_alone_changes_nothing() {
    build_patched_slurmd
    expect 0 '^Makefile.am' bash -c 'cd /srv/slurm-source/src/slurmd/slurmd; grep -l NODEGATE Makefile.am'
    not says nodegate nm -D /usr/sbin/slurmd
}

test_the_dns_incident() {
    patched_slurmd
    slurmd_waits_for_dns_and_runs_a_job
}

test_the_gres_incident() {
    patched_slurmd
    gres_incident local start_slurmd
    registers_once_with_every_gpu
}

test_the_gres_incident_on_a_configless_node() {
    patched_slurmd
    gres_incident configless start_slurmd
    registers_once_with_every_gpu
}

test_a_late_host_name_and_printing_gres() {
    patched_slurmd
    start_cluster
    echo '[rdma]' >/etc/nodegate/nodegate.toml
    expect 0 'not holding: slurmd will only print' slurmd -G
    rdma_port mlx5_0 ACTIVE
    hostname unnamed
    start_slurmd
    eventually logged slurmd 'the host name unnamed matches no node'
    hostname n1
    expect 0 '^n1$' on_head srun --quiet hostname
}

test_dynamic_nodes_are_held_before_they_register() {
    patched_slurmd
    SLURM_CONF_LINES=MaxNodeCount=4
    NODE_KEYS="$(slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*') State=FUTURE"
    start_cluster
    echo '[rdma]' >/etc/nodegate/nodegate.toml
    local options
    for options in '-Z -N d1' -F; do
        rm -rf /run/nodegate /sys/class/infiniband
        # shellcheck disable=SC2086 # They are several words.
        start_slurmd $options
        eventually logged slurmd 'nodegate: rdma waiting'
        throughout 2 not logged slurmd 'slurmd started'
        rdma_port mlx5_0 ACTIVE
        eventually logged slurmd 'slurmd started'
        stop slurmd
    done
    expect 0 'SlurmdStartTime=[0-9]' on_head scontrol show node d1
    is_registered
}

test_with_a_second_way_in_the_deadline_passes_once() {
    patched_slurmd
    plugstack optional
    start_cluster
    printf 'timeout = 2\n[rdma]\n' >/etc/nodegate/nodegate.toml
    start_slurmd
    eventually node_is 'IDLE\+DRAIN'
    expect 0 '^1$' grep -c 'is to be drained' /var/log/lab/slurmd
}
