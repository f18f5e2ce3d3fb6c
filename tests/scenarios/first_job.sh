# The slurmd check, where all that Slurm's files name exists and still cannot be used. Each is played
# as in needs.sh. The rest are nodes that stock Slurm serves, and that must not be held.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

test_a_library_of_slurmd_on_a_late_share() {
    own_files
    move_to_late_share /usr/lib/*/libhwloc.so.15
    compare loses_slurmd 'a trial start fails: error while loading shared libraries: libhwloc' mount_share
}

test_a_library_of_a_configless_slurmd() {
    start_cluster
    move_to_late_share /usr/lib/*/libhwloc.so.15
    compare loses_slurmd '.*error while loading shared libraries: libhwloc' mount_share
}

test_a_removed_option() {
    own_files
    echo AccountingStoreJobComment=YES >>/etc/slurm/slurm.conf
    expect 2 'slurm.conf: slurmd would not start: The AccountingStoreJobComment option has been removed' \
        "${AS_NOBODY[@]}" nodegate validate
    compare loses_slurmd 'a trial start fails: The AccountingStoreJobComment' copy_config_to_node
    expect 0 '' "${AS_NOBODY[@]}" nodegate validate
}

test_a_removed_option_on_a_configless_node() {
    # Only the node sees it, as if its slurmd were newer than the controller.
    : >/etc/site.conf
    separate_mounts
    echo AccountingStoreJobComment=YES >removed
    mount --bind removed /etc/site.conf
    SLURM_CONF_LINES='Include /etc/site.conf'
    start_cluster
    compare loses_slurmd 'a trial start fails: The AccountingStoreJobComment' umount /etc/site.conf
}

test_an_unknown_key_in_cgroup_conf() {
    own_files
    echo ConstrainAll=yes >>/etc/slurm/cgroup.conf
    compare loses_slurmd 'a trial start fails: .*ConstrainAll' copy_config_to_node
}

test_an_option_that_slurmd_only_complains_of_holds_nothing() {
    own_files
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    printf 'IgnoreSystemd=yes\nCgroupAutomount=yes\n' >/etc/slurm/cgroup.conf
    expect 0 'ready +slurmd' nodegate check
    expect 0 '' nodegate validate
}

test_an_mpi_that_slurm_takes_for_none_holds_nothing() {
    SLURM_CONF_LINES=MpiDefault=openmpi
    own_files
    submit 'srun true'
    start_gated_slurmd
    eventually job_is 1 COMPLETED
}

test_validate_asks_slurmd_on_a_machine_that_is_no_node() {
    start_controller
    expect 0 '' on_head nodegate validate
    not grep warning /var/log/lab/last
    echo NoSuchKey=1 >>/etc/head/slurm.conf
    expect 2 'slurmd would not start: .*NoSuchKey' on_head nodegate validate
}

# required_plugin: /site.so, which the scenario builds.
required_plugin() {
    own_files
    echo 'required /site.so' >/etc/slurm/plugstack.conf
}

test_a_required_plugin_for_another_slurm() {
    required_plugin
    echo 'const char plugin_name[] = "site", plugin_type[] = "spank";
        const unsigned plugin_version = 0x140b09, spank_plugin_version = 1;' | gcc -shared -fPIC -xc -o /site.so -
    compare loses_slurmd 'plugstack.conf: /site.so was built for Slurm 20.11.9, and this is' site_plugin /site.so
}

# site_library FOLDER
site_library() {
    mkdir -p "$1"
    echo 'int site(void) { return 0; }' | gcc -shared -fPIC -xc -o "$1/libsite.so" -
}

test_a_library_of_a_required_plugin() {
    required_plugin
    site_library /export
    site_plugin /site.so -Wl,--no-as-needed,-rpath,/apps -L/export -lsite
    mkdir /apps
    compare loses_slurmd 'plugstack.conf: /site.so needs libsite.so, which the loader does not find' mount_share
}

test_a_library_that_only_the_loaders_cache_has_holds_nothing() {
    required_plugin
    site_library /site
    echo /site >/etc/ld.so.conf.d/site.conf
    ldconfig
    site_plugin /site.so -Wl,--no-as-needed -L/site -lsite
    expect 0 'in order: .*plugstack.conf' nodegate check
    not grep warning /var/log/lab/last
}

test_the_cgroup_plugin() {
    own_files
    echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
    move_to_late_share "$(slurms_folder)/cgroup_v1.so"
    compare loses_slurmd 'CgroupPlugin: cgroup/v1 is not installed' copy_config_and_mount_share
}

copy_config_and_mount_share() { copy_config_to_node && mount_share; }

test_the_freezer() {
    own_files
    echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
    sed -i 's|proctrack/linuxproc|proctrack/cgroup|' /etc/slurm/slurm.conf
    compare loses_slurmd 'CgroupPlugin: /sys/fs/cgroup/freezer does not have the freezer' copy_config_to_node
}

test_each_sort_of_plugin_is_one_that_slurmd_does_not_start_without() {
    local key select=SelectType=select
    own_files
    [[ $(slurm_release) != 26.05 ]] || select=
    for key in AuthType=auth CredType=cred ProctrackType=proctrack TaskPlugin=task SwitchType=switch \
        JobAcctGatherType=jobacct_gather AcctGatherEnergyType=acct_gather_energy PrEpPlugins=prep \
        AcctGatherFilesystemType=acct_gather_filesystem AcctGatherProfileType=acct_gather_profile \
        AcctGatherInterconnectType=acct_gather_interconnect NodeFeaturesPlugins=node_features \
        JobContainerType=job_container $select; do
        sed "/^${key%=*}=/d" /etc/head/slurm.conf >/etc/slurm/slurm.conf
        echo "$key/absent" >>/etc/slurm/slurm.conf
        expect 1 "${key%=*}: ${key#*=}/absent is not installed" nodegate check --only slurmd
        start_slurmd
        eventually loses_slurmd
        logged slurmd absent
    done
}

test_a_plugin_under_another_name_holds_nothing() {
    own_files
    mv "$(slurms_folder)"/proctrack_{linuxproc,site}.so
    submit true
    start_gated_slurmd
    eventually job_is 1 COMPLETED
}

without_pmix() {
    sed -i /MpiDefault=pmix/d /etc/{head,slurm}/slurm.conf
    restart_controller
}

# Debian's packages bring the plugin and its library on 24.11, only the plugin on 22.05, and neither on 26.05.
test_the_library_of_pmix() {
    local library
    library=$(dirname "$(slurms_folder)")/pmix2
    JOB='srun true' SLURM_CONF_LINES=MpiDefault=pmix
    own_files
    case $(slurm_release) in
    22.05) compare loses_job 'MpiDefault: .*cannot load the PMIx library' without_pmix ;;
    24.11)
        mount -t tmpfs tmpfs "$library"
        compare loses_anything 'MpiDefault: .*cannot load the PMIx library' umount "$library"
        not logged slurmd 'warning: slurmd'
        ;;
    *) compare loses_anything 'MpiDefault: mpi/pmix is not installed' without_pmix ;;
    esac
}

test_a_spool_that_is_noexec() {
    spool_cluster noexec
    compare loses_job 'SlurmdSpoolDir: /spool is on a filesystem that is mounted noexec' mount -o remount,exec /spool
}

test_a_spool_that_a_job_container_hides() {
    job_container_conf BasePath=/var/jobs
    SLURM_CONF_LINES=$CONTAINED$'\nSlurmdSpoolDir=/tmp/spool'
    own_files
    compare loses_job 'SlurmdSpoolDir: /tmp/spool is in /tmp, which job_container/tmpfs hides' \
        sed -i '\|/tmp/spool|d' /etc/slurm/slurm.conf
}

test_the_nodes_own_folder_in_the_base_path() {
    job_container_conf BasePath=/var/jobs
    rmdir /var/jobs/n1
    SLURM_CONF_LINES=$CONTAINED
    own_files
    compare loses_job_or_node 'BasePath: /var/jobs/n1 does not exist' mkdir /var/jobs/n1
}

# prolog_of TEXT PATTERN
prolog_of() {
    printf '%b' "$1" >/prolog
    chmod 755 /prolog
    SLURM_CONF_LINES=Prolog=/prolog
    own_files
    compare loses_node "Prolog: /prolog $2" script /prolog true
}

test_a_prolog_with_windows_line_ends() { prolog_of '#!/bin/sh\r\ntrue\r\n' 'has Windows line ends'; }

test_a_prolog_without_a_first_line() { prolog_of 'true\n' 'does not begin with a line such as #!'; }

test_a_prolog_with_a_byte_order_mark() { prolog_of '\xef\xbb\xbf#!/bin/sh\n' 'begins with a byte order mark'; }

test_a_prolog_whose_interpreter_is_late() {
    prolog_of '#!/apps/python\n' 'lacks its interpreter: /apps/python does not exist'
}

test_a_prolog_whose_interpreter_is_only_in_the_path() {
    ln -s /bin/sh /usr/local/bin/site-shell
    prolog_of '#!/usr/bin/env site-shell\n' 'lacks its interpreter: site-shell is not in /bin or /usr/bin'
}

test_a_prolog_that_is_noexec() {
    mount -t tmpfs -o noexec tmpfs /mnt
    script /mnt/prolog true
    SLURM_CONF_LINES=Prolog=/mnt/prolog
    own_files
    compare loses_node 'Prolog: /mnt/prolog is on a filesystem that is mounted noexec' mount -o remount,exec /mnt
}

test_a_library_of_a_prolog() {
    site_library /export
    echo 'int site(void); int main(void) { return site(); }' | gcc -xc -o /prolog - -Wl,-rpath,/apps -L/export -lsite
    mkdir /apps
    SLURM_CONF_LINES=Prolog=/prolog
    own_files
    compare loses_node 'Prolog: /prolog needs libsite.so' mount_share
}

# The address by which the controller calls the node is on a second network, and not up yet.
second_network() {
    on_head ip address add 198.51.100.1/24 dev eth0
    NODE_IP=198.51.100.11
    SLURM_CONF_LINES=$'MessageTimeout=2\nTCPTimeout=1'
    own_files
}

# The controller's machine forgets that it has asked for it in vain, as after a gratuitous ARP.
address_comes() {
    ip address add 198.51.100.11/24 dev eth0
    on_head ip neighbour replace 198.51.100.11 dev eth0 lladdr "$(ip -json link show eth0 | jq -r '.[0].address')"
}

job_sticks() { job_is 1 COMPLETING; }

test_an_address_that_comes_late() {
    second_network
    compare job_sticks 'NodeAddr: no interface has the address 198.51.100.11' address_comes
}

test_an_address_that_has_been_up_is_no_longer_a_guess() {
    second_network
    address_comes
    nodegate hold
    ip address delete 198.51.100.11/24 dev eth0
    expect 1 'NodeAddr: .* although it has worked on this node' nodegate wait --timeout 1 --set guess_timeout=0
}

test_an_address_behind_nat_is_a_guess_that_fleet_shows() {
    second_network
    # As a router would, the node answers for an address that no interface has.
    ip route add local 198.51.100.11 dev lo
    ip route add 198.51.100.0/24 dev eth0
    watch_config drain 'guess_timeout = 1'
    submit true
    boot_and_watch
    eventually job_is 1 COMPLETED
    eventually says 'NodeAddr: no interface has the address' on_head nodegate fleet
    expect 0 'The node is ready' nodegate status
    node_is IDLE
    watch_config drain '[slurmd]' 'ignore = ["NodeAddr"]'
    eventually comment_is ''
    expect 2 'expected any of NodeAddr' nodegate check --set slurmd.ignore=Prolog
}

test_a_task_prolog_that_the_prolog_makes() {
    script /prolog 'printf "#!/bin/sh\necho export MADE=yes\n" >/run/task' 'chmod 755 /run/task'
    script /epilog 'rm /run/task'
    SLURM_CONF_LINES=$'Prolog=/prolog\nEpilog=/epilog\nTaskProlog=/run/task'
    own_files
    start_slurmd
    submit '[ "$MADE" ]'
    eventually job_is 1 COMPLETED
    stop slurmd

    watch_config drain 'guess_timeout = 1'
    boot_and_watch
    logged slurmd 'TaskProlog: /run/task does not exist \(does the Prolog make it\?\)'
    submit '[ "$MADE" ] && sleep 3'
    eventually job_is 2 COMPLETED
    throughout 4 not node_has DRAIN
}

test_a_small_limit_on_locked_memory_is_a_warning_on_a_fabric_node() {
    own_files
    ulimit -l 64
    expect 0 '' nodegate check
    not grep warning /var/log/lab/last
    rdma_port mlx5_0 ACTIVE
    submit 'ulimit -l'
    start_gated_slurmd
    eventually job_is 1 COMPLETED
    logged job-1 '^64$'
    logged slurmd 'warning: slurmd: slurmd may lock only 64 KiB'
}

test_under_systemd_it_is_the_units_limit_that_counts() {
    own_files
    rdma_port mlx5_0 ACTIVE
    boot_systemd slurmd.service
    expect 0 '' in_systemd prlimit --memlock=65536 nodegate check
    not grep 'may lock' /var/log/lab/last
    unit_file slurmd.service.d/site.conf '[Service]' LimitMEMLOCK=32K
    expect 0 'slurmd may lock only 32 KiB' in_systemd nodegate check
}

test_slurms_programs_get_the_units_environment() {
    watch_config drain '[file]' 'path = "/run/flag"'
    touch /run/flag
    own_files
    mkdir /site
    mv /usr/lib/*/libmunge.so.2* /site/
    ON_HEAD+=(LD_LIBRARY_PATH=/site)
    install_drop_in hold
    unit_file slurmd.service.d/site.conf '[Service]' Environment=LD_LIBRARY_PATH=/site
    submit true
    boot_systemd slurmd.service
    eventually job_is 1 COMPLETED
    expect 0 '' in_systemd nodegate check
    rm /run/flag
    eventually reason_is 'nodegate: file: *'
    touch /run/flag
    eventually node_is IDLE
}

test_validate_reads_the_version_of_a_plugin_that_binds_at_once() {
    own_files
    echo '#include <slurm/spank.h>
        SPANK_PLUGIN(nodegate, 1)
        int slurm_spank_init(spank_t spank, int count, char **arguments) { slurm_info("here"); return 0; }' >plugin.c
    gcc -shared -fPIC -Wl,-z,now -o /spank_nodegate.so plugin.c
    echo 'required /spank_nodegate.so' >/etc/slurm/plugstack.conf
    start_slurmd
    eventually node_is IDLE
    expect 0 '' nodegate validate
    not grep warning /var/log/lab/last
    sed -i 's/SPANK_PLUGIN.*/const unsigned plugin_version = 0x140b09;/' plugin.c
    gcc -shared -fPIC -Wl,-z,now -o /other.so plugin.c
    mv /other.so /spank_nodegate.so
    expect 2 'built for Slurm 20.11.9' nodegate validate
}
