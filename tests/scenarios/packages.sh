# The deb and the rpm, on a node that has no other nodegate.
# shellcheck shell=bash disable=SC2034 # The lab shares these variables.

without_other_nodegate() {
    PATH=${PATH#/opt/nodegate/bin:}
    rmdir /etc/nodegate
    mkdir -p target
    ln -s /opt/packages target/packages
    # apt would ask.
    echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
    script /usr/bin/sudo '"$@"'
}

install_and_turn_on() {
    without_other_nodegate
    expect 0 'The gate is on' as_documented README.md install
}

runs_a_job() { expect 0 '^n1$' on_head srun --quiet hostname; }

full_test_installing_changes_nothing_about_slurmd() {
    without_other_nodegate
    start_cluster
    copy_config_to_node
    boot_systemd slurmd.service
    in_systemd systemctl cat slurmd >before
    expect 0 'Setting up nodegate-slurm' in_systemd apt-get install /opt/packages/*.deb
    in_systemd systemctl daemon-reload
    in_systemd systemctl restart slurmd
    runs_a_job
    in_systemd systemctl cat slurmd | diff before -
    not test -e /run/nodegate
}

full_test_the_dns_incident_after_the_one_step() {
    install_and_turn_on
    start_controller
    boot_systemd slurmd.service
    eventually journal_has 'controller waiting: no SRV record'
    throughout 3 unit_is slurmd activating
    start_dns
    write_resolv_conf
    runs_a_job
    not journal_has 'DNS SRV lookup failed'
}

boot_with_slurmd() { boot_systemd slurmd.service; }

full_test_the_gres_incident_after_the_one_step() {
    install_and_turn_on
    gres_incident configless boot_with_slurmd
    eventually is_registered
    in_systemd journalctl --no-pager >/var/log/lab/slurmd
    registers_once_with_every_gpu
}

full_test_upgrade_and_removal_keep_the_config_and_a_slurmd_that_starts() {
    install_and_turn_on
    echo '[network] # ours' >/etc/nodegate/nodegate.toml
    start_cluster
    boot_systemd slurmd.service nodegate-fabric.service
    submit 'until [ -e /root/done ]; do sleep 0.1; done'
    eventually job_is 1 RUNNING

    dpkg-deb --raw-extract /opt/packages/nodegate_*.deb newer
    sed -i 's/^Version: .*/&+1/' newer/DEBIAN/control
    dpkg-deb -Znone --build newer /root/newer.deb
    expect 0 'Unpacking nodegate .* over' in_systemd dpkg --install /root/newer.deb
    expect 0 'ExecStartPre=/usr/bin/nodegate hold' in_systemd systemctl cat slurmd
    in_systemd systemctl restart slurmd
    touch /root/done
    eventually job_is 1 COMPLETED

    # A site's copy of the drop-in must not be left to call a program that has gone.
    cp /usr/share/nodegate/hold.conf /etc/systemd/system/slurmd.service.d/site.conf
    expect 0 'Commented out' in_systemd apt-get purge nodegate
    in_systemd systemctl restart slurmd
    rm /etc/systemd/system/slurmd.service.d/site.conf
    in_systemd systemctl daemon-reload
    in_systemd systemctl restart slurmd
    eventually unit_is slurmd active
    runs_a_job
    expect 0 '^\[network\] # ours$' cat /etc/nodegate/nodegate.toml
    expect 0 '^$' find /etc/systemd -name 'nodegate*'
}

full_test_the_watch_keeps_its_drain_through_an_upgrade_a_kill_and_a_restart_of_slurmd() {
    install_and_turn_on
    printf '%s\n' 'watch = "drain"' watch_{interval,grace,settle}=1 >/etc/nodegate/nodegate.toml
    rdma_port mlx5_0 ACTIVE
    rdma_port mlx5_1 ACTIVE
    start_cluster
    boot_with_slurmd
    eventually node_is IDLE
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN

    local before event
    for event in "dpkg --install $(echo /opt/packages/nodegate_*.deb)" 'systemctl restart slurmd' \
        'systemctl kill --signal=KILL nodegate-recover'; do
        before=$(watch_pid)
        in_systemd sh -c "$event"
        eventually not says "^($before|0)$" watch_pid
        throughout 3 reason_is 'nodegate: rdma: 1 of 2*'
    done
    rdma_port mlx5_1 ACTIVE
    runs_a_job
    expect_json '.watch.drains == 1' nodegate status --json
}

watch_pid() { in_systemd systemctl show --value --property=MainPID nodegate-recover; }

test_a_refresh_lifts_a_condition_that_slurmds_unit_has_gained() {
    local unit=/etc/systemd/system/slurmd.service
    sed '/^Condition/d' /lib/systemd/system/slurmd.service >$unit
    install_drop_in hold
    sed -i 's|^\[Unit\]|&\nConditionPathExists=/etc/slurm/slurm.conf|' $unit
    nodegate-setup refresh
    start_cluster
    boot_with_slurmd
    runs_a_job
}

full_test_the_plugins_are_pinned_and_stay_while_slurm_needs_them() {
    without_other_nodegate
    local version
    version=$(slurmd -V | cut -d ' ' -f 2)
    expect 0 "plugins \(>= $version\).*plugins \(<< " dpkg-deb --field /opt/packages/nodegate-slurm_*.deb Depends
    expect 0 $'\nslurm = '"$version" rpm --query --requires --package /opt/packages/nodegate-slurm-*.rpm
    expect 0 . apt-get install /opt/packages/*.deb
    mkdir /etc/head
    echo "required $(pkg-config --variable=plugindir nodegate)/spank_nodegate.so" >/etc/head/plugstack.conf
    start_cluster
    start_slurmd
    runs_a_job
    logged slurmd 'nodegate: releasing slurmd'
    expect 100 'would not start without.*plugstack.conf:required' apt-get remove nodegate
    sed -i s/required/optional/ /etc/head/plugstack.conf
    on_head scontrol reconfigure
    eventually grep -q optional /run/slurm/conf/plugstack.conf
    expect 0 . apt-get remove nodegate
    stop slurmd
    start_slurmd
    eventually logged slurmd 'slurmd started'
}

HOOK_FILES=(/usr/bin/nodegate-{pro,epi}log /usr/share/man/man1/nodegate-{pro,epi}log.1)

has_the_hooks() {
    local file
    for file in "${HOOK_FILES[@]}"; do [[ -e $file || -e $file.gz ]] || fail "no $file"; done
    compgen -G '/usr/lib*/nodegate/spank_nodegate_job.so' || compgen -G '/usr/lib/*/nodegate/spank_nodegate_job.so'
}

gate_is_on() { test -e /etc/systemd/system/slurmd.service.d/nodegate.conf; }

full_test_the_deb_has_the_hooks_and_stays_while_slurm_runs_one() {
    without_other_nodegate
    expect 0 . apt-get install /opt/packages/*.deb
    has_the_hooks
    expect 0 'The gate is on' nodegate-setup on
    mkdir /etc/slurm/epilog.d
    ln -s /usr/bin/nodegate-epilog /etc/slurm/epilog.d/00-check
    least_slurm_conf 'Epilog=/etc/slurm/epilog.d/*'
    echo required /usr/lib/*/nodegate/spank_nodegate_job.so >/etc/slurm/plugstack.conf
    expect 0 'Unpacking nodegate .* over' dpkg --install /opt/packages/nodegate{,-slurm}_*.deb
    expect 100 'would not start without.*spank_nodegate_job' apt-get remove nodegate-slurm
    rm /etc/slurm/plugstack.conf
    expect 0 . apt-get remove nodegate-slurm
    expect 100 'that is gone.*epilog.d/00-check' apt-get purge nodegate
    gate_is_on
    test -x /etc/slurm/epilog.d/00-check
    rm /etc/slurm/epilog.d/00-check
    expect 0 'The gate is off' apt-get purge nodegate
}

full_test_the_rpm_has_the_hooks_and_stays_while_slurm_runs_one() {
    without_other_nodegate
    expect 0 '' rpm --install --nodeps /opt/packages/*.rpm
    has_the_hooks
    expect 0 'The gate is on' nodegate-setup on
    least_slurm_conf Prolog=/usr/bin/nodegate-prolog
    expect 0 '' rpm --upgrade --nodeps --replacepkgs /opt/packages/*.rpm
    expect 0 '' rpm --erase --nodeps nodegate-slurm
    expect 1 'that is gone.*slurm.conf:Prolog=' rpm --erase --nodeps nodegate
    gate_is_on
    test -x /usr/bin/nodegate-prolog
    least_slurm_conf '#Prolog=/usr/bin/nodegate-prolog'
    expect 0 'The gate is off' rpm --erase --nodeps nodegate
}

BIN=/opt/nodegate/bin PLUGINS=/opt/nodegate/lib/nodegate

# As before the removal of the lab's own installation.
guard() { /src/packaging/removal-guard $BIN/nodegate* $PLUGINS/*.so; }

# refuses PATTERN LINES...: of slurm.conf.
refuses() {
    least_slurm_conf "${@:2}"
    expect 1 "$1" guard
}

allows() {
    least_slurm_conf "$@"
    expect 0 '^$' guard
}

test_the_guard_reads_a_line_in_any_way_that_slurm_does() {
    refuses "gone.*slurm.conf:Prolog=$BIN/nodegate-prolog$" Prolog=$BIN/nodegate-prolog
    refuses EPILOG $'\tEPILOG = "'$BIN$'/nodegate-epilog" # ours\r'
    refuses nodegate-health "HealthCheckProgram=\\ # ours" "$BIN/node\\" 'gate\-health'
    refuses 'Prolog\+=' Prolog+=$BIN/../bin//nodegate
    refuses "$BIN/nodegate-prolog" "Prolog=$BIN/*-prolog"
    allows "# Prolog=$BIN/nodegate-prolog" "Epilog=/bin/true # $BIN/nodegate-epilog" PrologFlags=Alloc
    install -D $BIN/nodegate /other/nodegate-prolog
    allows Prolog=/other/nodegate-prolog
}

test_the_guard_follows_includes_and_leaves_out_files_that_slurm_does_not_read() {
    mkdir /site
    printf 'Epilog=%s' $BIN/nodegate-epilog | tee /site/lab.inc >/etc/slurm/old.conf
    printf '%s\n' 'include /site/%c.inc' 'include first' >/etc/slurm/first
    refuses /site/lab.inc:Epilog ClusterName=Lab 'INCLUDE first'
    allows '#Include first'
    # The slurm.conf that a configless node has yet to fetch may include it.
    rm /etc/slurm/slurm.conf
    expect 1 old.conf:Epilog guard
}

test_the_guard_follows_links_and_a_sites_scripts() {
    local call
    mkdir -p /site/prolog.d '/site/a b'
    ln -s $BIN/nodegate-prolog /site/prolog.d/10-check
    ln -s ../prolog.d/10-check '/site/a b/hook'
    refuses "prolog.d/10-check, a link to $BIN/nodegate-prolog" 'Prolog=/site/prolog.d/*'
    refuses 'a link to ../prolog.d' 'Prolog="/site/a b/hook"'
    echo 'hook=nodegate-epilog' >/site/slurm.env
    # shellcheck disable=SC2016 # They are lines of the script.
    for call in "$BIN/nodegate-prolog || exit" '[ $# = 0 ] && "$bin"/nodegate-health' 'nodegate check' \
        'for part in /site/prolog.d/*; do $part; done' 'run-parts "$(dirname "$0")/prolog.d"' '. /site/slurm.env'; do
        script /site/prolog "$call"
        refuses 'Prolog=/site/prolog -> /site/' Prolog=/site/prolog
    done
    echo 'nodegate-prolog: ready' >/var/log/prolog.log
    script /site/prolog "  # $BIN/nodegate-prolog" "PATH=$BIN" 'echo nodegate was here >>/var/log/prolog.log' \
        'rm -f /tmp/nodegate-prolog.out # nodegate-prolog' 'exec /site/prolog'
    allows Prolog=/site/prolog
}

test_the_guard_finds_the_configless_cache_and_the_slurm_conf_of_the_unit() {
    SLURM_CONF_LINES=Epilog=$BIN/nodegate-epilog
    start_cluster
    expect 0 '^$' guard
    start_slurmd
    eventually node_is IDLE
    expect 1 /run/slurm/conf/slurm.conf:Epilog guard
    stop slurmd
    rm /run/slurm/conf
    echo 'SLURMD_OPTIONS="-f /etc/head/slurm.conf"' >/etc/default/slurmd
    echo 'not toml' >/etc/nodegate/nodegate.toml
    expect 1 /etc/head/slurm.conf:Epilog guard
}

full_test_the_guard_gives_up_on_a_dead_mount() {
    least_slurm_conf Prolog=/apps/prolog
    fuse_mount server /apps hang
    expect 1 'Is a mount stuck' guard
    revive server /apps
}

test_the_guard_keeps_each_plugin_that_slurm_would_not_start_without() {
    mkdir /site
    echo 'include *.spank' >/site/stack
    ln -s $PLUGINS/spank_nodegate_job.so /site/job.so
    local name
    for name in $PLUGINS/spank_nodegate{,_job}.so spank_nodegate_job.so job.so; do
        echo "required $name a=b" >/site/a.spank
        refuses "would not start.*a.spank:required $name" PlugStackConfig=/site/stack PluginDir=/site
    done
    printf '%s\n' "optional $PLUGINS/spank_nodegate_job.so" '#required spank_nodegate.so' >/site/a.spank
    echo 'required spank_nodegate.so' >/etc/slurm/plugstack.conf
    allows PlugStackConfig=/site/stack
    rm /etc/slurm/plugstack.conf
    refuses 'would not start.*nodefeatures' nodefeaturesplugins=helpers,nodegate
    # The programs are in another package.
    least_slurm_conf Prolog=$BIN/nodegate-prolog
    expect 0 '^$' /src/packaging/removal-guard $PLUGINS/*.so
}

full_test_a_c_program_builds_against_the_development_package() {
    without_other_nodegate
    expect 0 . apt-get install /opt/packages/{nodegate,libnodegate-dev}_*.deb
    cp /src/c-examples/check_node.c .
    runs_a_gate() { expect 0 'network: eth0 has' ./check_node auto=false network.interface=eth0; }
    as_documented docs/library.md shared
    says libnodegate ldd check_node
    runs_a_gate
    as_documented docs/library.md static
    not says libnodegate ldd check_node
    runs_a_gate
    read -ra flags < <(pkg-config --static --cflags --libs nodegate)
    expect 0 '' gcc -static -o check_node check_node.c "${flags[@]}"
    runs_a_gate
    expect 0 'NODEGATE_OK' man libnodegate
    expect 0 'on_timeout' man 5 nodegate.toml
    expect 0 'nodegate-setup off' man nodegate-setup
}

full_test_the_rpm_installs_and_its_removal_turns_the_gate_off() {
    without_other_nodegate
    expect 0 '' rpm --install --nodeps /opt/packages/*.rpm
    expect 0 'The gate is on' nodegate-setup on
    echo '[network] # ours' >/etc/nodegate/nodegate.toml
    expect 0 '' rpm --upgrade --nodeps --replacepkgs /opt/packages/*.rpm
    test -e /etc/systemd/system/slurmd.service.d/nodegate.conf
    echo 'required /usr/lib64/nodegate/spank_nodegate.so' >/etc/slurm/plugstack.conf
    says 'would not start' rpm --erase --nodeps nodegate{,-slurm}
    expect 0 '' rpm --query nodegate{,-slurm}
    rm /etc/slurm/plugstack.conf
    expect 0 'The gate is off' rpm --erase --nodeps nodegate{,-devel,-slurm}
    expect 0 '^$' find /etc/systemd -name 'nodegate*'
    grep ours /etc/nodegate/nodegate.toml
}

# Makes /el8, a tree that has glibc 2.28, the rpms and nothing else.
unpack_on_glibc_2_28() {
    [[ -d /opt/glibc-2.28 ]] || skip 'without micromamba there is no glibc 2.28 to link against'
    mkdir -p /el8/{etc,proc,dev}
    cp -a /opt/glibc-2.28/*/sysroot/{lib,lib64} /el8/
    cp /opt/glibc-2.28/lib/libgcc_s.so.1 /el8/lib64/
    expect 0 '' rpm --root /el8 --install --nodeps --noscripts /opt/packages/*.rpm
    cp /etc/{hosts,resolv.conf} /el8/etc/
    mount --bind /proc /el8/proc
    mount --rbind /dev /el8/dev
}

newest_glibc() { readelf -V "$@" | grep -o 'GLIBC_[A-Z0-9_.]*' | sort -V | tail -n 1; }

full_test_no_binary_needs_more_than_glibc_2_28() {
    unpack_on_glibc_2_28
    dpkg-deb --extract /opt/packages/nodegate_*.deb deb
    dpkg-deb --extract /opt/packages/nodegate-slurm_*.deb deb
    mapfile -t binaries < <(find /el8/usr deb -type f \( -name nodegate -path '*/bin/*' -o -name '*.so*' \))
    ((${#binaries[@]} == 10))
    expect 0 '^GLIBC_2\.(1[0-9]|2[0-8])$' newest_glibc "${binaries[@]}"
}

full_test_the_rpms_command_and_library_run_on_glibc_2_28() {
    start_cluster
    unpack_on_glibc_2_28
    expect 0 'version 2.28' chroot /el8 /lib64/libc.so.6
    expect 0 'ctl.cluster.example:6817 answers' chroot /el8 nodegate check --set controller.srv=_slurmctld._tcp
    read -ra flags < <(/src/scripts/make-sysroot /opt/glibc-2.28)
    gcc "${flags[@]}" -o /el8/check_node /src/c-examples/check_node.c -I/el8/usr/include /el8/usr/lib*/libnodegate.so
    expect 0 'dns: ctl is 192.0.2.1' chroot /el8 /check_node dns.host=ctl
}

full_test_cargo_install_gives_a_whole_command() {
    start_cluster
    expect 0 'releasing slurmd' /opt/cargo/bin/nodegate hold
}

test_turning_off_unhooks_a_sites_own_lines_and_owns_up_to_a_plugin() {
    local site=/etc/systemd/system/slurmd.service.d/site.conf
    install_drop_in in-process
    printf '%s\n' 'Requires=munge.service nodegate-fabric.service' "ExecStartPre=/bin/nodegate wait \\" \
        '  --timeout 10m' ExecStartPre=/bin/true >$site
    expect 0 'A plugin or the patch still holds' nodegate-setup off
    expect 0 $'^Requires=munge.service \nExecStartPre=/bin/true$' grep -v '^#' $site
    expect 0 '^3$' grep -c '^# Turned off' $site
}
