# The slurmd check. Each need is played twice: stock Slurm loses slurmd, the node or a job, and then
# nodegate, with no configuration, runs the job once the cause has gone. Those of cgroup/v2 are in
# vm.sh, since Slurm refuses that plugin on a host that also has cgroup v1.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# late_user KEY
late_user() {
    cp /etc/passwd passwd
    echo 'admin:x:0:0::/:/bin/sh' >>/etc/passwd
    separate_mounts
    mount --bind passwd /etc/passwd
    SLURM_CONF_LINES=$1=admin
    start_cluster
}

test_slurm_user() {
    late_user SlurmUser
    copy_config_to_node
    compare loses_slurmd 'SlurmUser: there is no user admin' umount /etc/passwd
}

test_slurmd_user_on_a_configless_node() {
    late_user SlurmdUser
    compare loses_slurmd 'SlurmdUser: there is no user admin' umount /etc/passwd
}

test_the_parent_of_the_spool() {
    SLURM_CONF_LINES='SlurmdSpoolDir=/apps/%h/spool-%n'
    start_cluster
    copy_config_to_node
    compare loses_slurmd 'SlurmdSpoolDir: /apps/n1 does not exist' mkdir -p /apps/n1
    test -d /apps/n1/spool-n1
}

test_the_parent_of_the_spool_on_a_configless_node() {
    mkdir -p /apps/n1
    on_a_late_share SlurmdSpoolDir=/apps/n1/spool loses_slurmd 'slurmd cannot store its configuration in SlurmdSpoolDir'
}

test_a_full_spool() {
    spool_cluster size=1m
    head -c 1M /dev/zero >/spool/old
    compare loses_node 'SlurmdSpoolDir: /spool takes no writes: no space' rm /spool/old
}

test_a_read_only_spool() {
    spool_cluster ro
    compare loses_anything 'SlurmdSpoolDir: /spool takes no writes: read-only' mount -o remount,rw /spool
}

test_tmp_disk() {
    NODE_KEYS='CPUs=1 TmpDisk=10'
    on_a_late_share TmpFS=/apps loses_node 'TmpDisk: /apps holds 1 MiB, expected 10'
}

test_tmp_disk_through_spank_makes_slurmd_measure_again() {
    NODE_KEYS='CPUs=1 TmpDisk=10' SLURM_CONF_LINES=TmpFS=/mnt
    mount -t tmpfs -o size=1m tmpfs /mnt
    plugstack optional
    start_cluster
    submit true
    start_slurmd
    eventually logged slurmd 'slurmd waiting: TmpDisk'
    umount /mnt
    eventually job_is 1 COMPLETED
}

test_prolog() {
    script /apps/prolog true
    on_a_late_share Prolog=/apps/prolog loses_node 'Prolog: /apps/prolog does not exist'
}

test_a_pattern_of_epilogs() {
    script /apps/epilog.d/10-clean true
    on_a_late_share 'Epilog=/apps/epilog.d/*' loses_node 'Epilog: /apps/epilog.d does not exist'
}

test_a_pattern_that_matches_nothing_yet() {
    mkdir /etc/prolog.d
    SLURM_CONF_LINES='Prolog=/etc/prolog.d/*'
    start_cluster
    compare loses_node 'Prolog: .* matches nothing' script /etc/prolog.d/10 true
}

test_a_prolog_that_is_not_executable() {
    script /etc/prolog.d/10 true
    chmod -x /etc/prolog.d/10
    SLURM_CONF_LINES='Prolog=/etc/prolog.d/*'
    start_cluster
    compare loses_node 'Prolog: /etc/prolog.d/10 is not an executable' chmod +x /etc/prolog.d/10
}

test_the_first_of_two_prologs() {
    needs_release 24.05 'A second Prolog'
    script /apps/first true
    on_a_late_share $'Prolog=/apps/first\nProlog=/bin/true' loses_node 'Prolog: /apps/first does not exist'
}

test_a_prolog_beside_slurm_conf() {
    needs_release 23.11 'A relative Prolog'
    SLURM_CONF_LINES=Prolog=prolog.sh
    start_cluster
    copy_config_to_node
    compare loses_node 'Prolog: /etc/slurm/prolog.sh does not exist' script /etc/slurm/prolog.sh true
}

test_task_prolog() {
    script /apps/task true
    on_a_late_share TaskProlog=/apps/task loses_job 'TaskProlog: /apps/task does not exist'
}

test_plugin_dir() {
    local own=(/usr/lib/*/slurm-wlm)
    mkdir -p /apps/plugins
    on_a_late_share "PluginDir=${own[0]}:/apps/plugins" loses_slurmd 'PluginDir: /apps/plugins does not exist'
}

test_a_required_spank_plugin() {
    mkdir -p /apps /etc/head
    site_plugin /apps/site.so
    echo 'include /etc/plugstack.d/*.conf' >/etc/head/plugstack.conf
    mkdir /etc/plugstack.d
    printf 'optional /absent.so\nrequired /apps/site.so\n' >/etc/plugstack.d/site.conf
    on_a_late_share '' loses_slurmd 'plugstack.conf: /apps/site.so does not exist'
}

test_slurmstepd() {
    mkdir /apps
    cp /usr/sbin/slurmstepd /apps/
    OPTIONS=(-d /apps/slurmstepd)
    on_a_late_share '' loses_slurmd 'slurmd -d: /apps/slurmstepd does not exist'
}

key_cluster() {
    auth_slurm
    start_cluster
    copy_config_to_node
}

test_the_key_of_auth_slurm() {
    key_cluster
    rm /etc/slurm/slurm.key
    compare loses_slurmd 'AuthType: /etc/slurm/slurm.key does not exist' cp /etc/head/slurm.key /etc/slurm/
}

test_a_key_that_all_may_read() {
    key_cluster
    chmod o+r /etc/slurm/slurm.key
    compare loses_slurmd 'AuthType: .* is open to all users' chmod o= /etc/slurm/slurm.key
}

test_a_key_that_is_still_empty() {
    key_cluster
    : >/etc/slurm/slurm.key
    compare loses_registration 'AuthType: .* is empty' cp /etc/head/slurm.key /etc/slurm/
}

test_the_base_path_of_job_containers() {
    job_container_conf BasePath=/apps/jobs
    on_a_late_share "$CONTAINED" loses_job_or_node 'BasePath: /apps/jobs does not exist'
}

test_the_script_of_job_containers() {
    script /apps/init true
    job_container_conf BasePath=/var/jobs InitScript=/apps/init
    on_a_late_share "$CONTAINED" loses_job_or_node 'InitScript: /apps/init does not exist'
}

test_the_script_after_cloning() {
    needs_release 24.11 CloneNSScript
    script /apps/cloned true
    job_container_conf BasePath=/var/jobs CloneNSScript=/apps/cloned
    on_a_late_share "$CONTAINED" loses_job_or_node 'CloneNSScript: /apps/cloned does not exist'
}

test_job_container_conf() {
    job_container_conf BasePath=/var/jobs
    SLURM_CONF_LINES=$CONTAINED
    start_cluster
    cp /etc/head/{slurm,cgroup}.conf /etc/slurm/
    compare loses_anything 'job_container.conf: .* does not exist' copy_config_to_node
}

test_the_driver_behind_imex() {
    needs_release 24.05 switch/nvidia_imex
    load_driver() { echo '234 nvidia-caps-imex-channels' >devices; }
    gpu_cluster gpu:1
    SLURM_CONF_LINES+=$'\nSwitchType=switch/nvidia_imex'
    devices /dev/nvidia0
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia0' >/etc/head/gres.conf
    : >devices
    mount --bind devices /proc/devices
    start_cluster

    start_slurmd
    eventually node_is IDLE
    load_driver
    expect 1 '' on_head srun --gres=gpu:1 true
    stop slurmd

    : >devices
    start_gated_slurmd
    eventually logged slurmd 'slurmd waiting: SwitchType: /proc/devices lists no nvidia-caps-imex-channels'
    load_driver
    expect 0 '^n1$' on_head srun --quiet --gres=gpu:1 hostname
}

test_no_cgroup_filesystem() {
    start_cluster
    cp /etc/head/slurm.conf /etc/slurm/
    compare loses_slurmd 'CgroupPlugin: no cgroup2 filesystem is mounted' copy_config_to_node
}

test_what_costs_no_job_is_only_a_warning() {
    local key keys=(SlurmdLogFile TaskEpilog HealthCheckProgram UnkillableStepProgram PlugStackConfig)
    for key in "${keys[@]}"; do SLURM_CONF_LINES+=$key=/absent/file$'\n'; done
    start_cluster
    submit true
    start_gated_slurmd
    eventually job_is 1 COMPLETED
    for key in "${keys[@]}"; do logged slurmd "warning: slurmd: $key: /absent"; done
}

# prepared_by_the_unit COMMAND PATTERN
prepared_by_the_unit() {
    SLURM_CONF_LINES=SlurmdSpoolDir=/run/late/spool
    start_cluster
    $1
    install_drop_in hold
    unit_file slurmd.service.d/site.conf '[Service]' 'ExecStartPre=/bin/mkdir -p /run/late'
    submit true
    boot_systemd slurmd.service
    eventually job_is 1 COMPLETED
    journal_has "warning: .*$2"
}

test_a_need_that_the_unit_meets_after_the_hold_holds_nothing() {
    prepared_by_the_unit copy_config_to_node 'not waited for, since slurmd.service runs /bin/mkdir after the hold'
}

test_nor_does_it_hold_a_configless_node() {
    prepared_by_the_unit true 'slurmd cannot store its configuration'
}

test_a_path_on_a_dead_mount_holds_and_is_named_and_one_for_a_warning_does_not() {
    SLURM_CONF_LINES=$'Prolog=/dead/prolog\nHealthCheckProgram=/dead/nhc'
    start_controller
    copy_config_to_node
    fuse_mount dead /dead hang
    expect 1 'waiting +slurmd +Prolog: its filesystem did not answer' nodegate check --set slurmd.timeout=1
    sed -i /^Prolog/d /etc/slurm/slurm.conf
    expect 0 'warning: slurmd: HealthCheckProgram: its filesystem' nodegate check
}

test_local_paths_need_no_worker() {
    script /etc/prolog.d/10 true
    SLURM_CONF_LINES=$'Prolog=/etc/prolog.d/*\nTaskProlog=/bin/true'
    start_controller
    copy_config_to_node
    expect 0 'in order: .*Prolog, TaskProlog' strace -f -s 200 -o trace nodegate check
    not grep examine-need trace
}
