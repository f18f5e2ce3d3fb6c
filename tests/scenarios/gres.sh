# The gres and node checks while files, names and devices come and go.
# shellcheck shell=bash

COMPLETE='Name=gpu File=/dev/nvidia[0-1]'

two_gpus_expected() {
    least_slurm_conf AuthType=auth/none GresTypes=gpu 'NodeName=n[1-4] Gres=gpu:2'
    write_cgroup_conf /etc/slurm
    devices /dev/nvidia{0,1}
}

start_waiting() {
    start wait nodegate wait --only gres --set gres.settle=0.2 "$@"
    eventually logged wait 'gres waiting'
}

test_files_and_folders_that_do_not_exist_yet() {
    start_waiting --set gres.slurm_conf=/srv/a/slurm.conf --set gres.gres_conf=/srv/b/c/gres.conf \
        --set gres.node=gpu7
    logged wait '/srv/a/slurm.conf does not exist yet'
    mkdir -p /srv/a
    printf 'GresTypes=gpu\nInclude nodes.conf\n' >/srv/a/slurm.conf
    eventually logged wait '/srv/a/nodes.conf does not exist yet'
    echo 'NodeName=gpu7 Gres=gpu:2' >/srv/a/nodes.conf
    eventually logged wait 'gres.conf, which does not exist, gives gpu7 0 of the 2 gpu'
    mkdir -p /srv/b/c
    echo "$COMPLETE" >/srv/b/c/gres.conf
    eventually logged wait '0 of 2 device files in gres.conf exist; missing /dev/nvidia0, /dev/nvidia1'
    devices /dev/nvidia{0,1}
    expect_end wait 0
}

test_a_rename_into_place() {
    two_gpus_expected
    echo 'Include /srv/gpus.conf' >/etc/slurm/gres.conf
    echo 'Name=gpu Count=0' >/srv/gpus.conf
    start_waiting
    echo "$COMPLETE" >/srv/new
    mv /srv/new /srv/gpus.conf
    expect_end wait 0
}

test_a_swap_of_a_link_to_a_folder() {
    two_gpus_expected
    mkdir /srv/{old,new}
    echo 'Name=gpu Count=0' >/srv/old/gres.conf
    echo "$COMPLETE" >/srv/new/gres.conf
    ln -s old /srv/current
    ln -s /srv/current/gres.conf /etc/slurm/gres.conf
    start_waiting
    ln -sfn new /srv/current
    expect_end wait 0
}

test_a_half_written_file() {
    two_gpus_expected
    printf 'Name=gpu File=/dev/nvidia0\n' >/etc/slurm/gres.conf
    start_waiting
    printf 'Name=gpu Fi' >>/etc/slurm/gres.conf
    eventually logged wait 'gres.conf:2: .*is the file still being written'
    throughout 1 is_running wait
    printf 'le=/dev/nvidia1' >>/etc/slurm/gres.conf
    expect_end wait 0
}

test_a_complete_file_that_keeps_changing_is_not_ready() {
    two_gpus_expected
    echo "$COMPLETE" >/etc/slurm/gres.conf
    # shellcheck disable=SC2016 # The inner shell expands it.
    start writer bash -c 'while sleep 0.1; do echo "# $RANDOM" >>/etc/slurm/gres.conf; done'
    start wait nodegate wait --only gres --set gres.settle=3
    throughout 4 is_running wait
    stop writer
    expect_end wait 0
}

test_a_file_that_has_long_been_quiet_costs_no_wait() {
    two_gpus_expected
    echo "$COMPLETE" >/etc/slurm/gres.conf
    local wait=(nodegate wait --only gres --set gres.settle=1h --timeout 1)
    expect 1 'must stay so for 1h' "${wait[@]}"
    touch -d '2 hours ago' /etc/slurm/*.conf
    expect 0 'gres ready' "${wait[@]}"
    touch -d tomorrow /etc/slurm/gres.conf
    expect 0 'gres ready' nodegate wait --only gres
}

test_changes_are_seen_where_inotify_is_silent() {
    # As with another NFS client's write, no event reaches the mount through which nodegate reads.
    mkdir /srv/{server,client}
    mount -t tmpfs tmpfs /srv/server
    mkdir /srv/server/{files,empty}
    echo 'Name=gpu Count=0' >/srv/server/files/gres.conf
    mount -t overlay overlay -o lowerdir=/srv/server/files:/srv/server/empty /srv/client
    two_gpus_expected
    start_waiting --set gres.gres_conf=/srv/client/gres.conf
    sleep 2.5
    echo "$COMPLETE" >/srv/server/files/gres.conf
    expect_end wait 0
}

test_a_host_name_that_comes_late() {
    two_gpus_expected
    echo "$COMPLETE" >/etc/slurm/gres.conf
    hostname localhost
    start wait nodegate wait
    eventually logged wait 'node waiting: the host name localhost matches no node'
    eventually logged wait 'gres waiting: the host name localhost matches no node'
    hostname "n3.$DOMAIN"
    expect_end wait 0
    logged wait 'node ready: this is n3'
}

# both_call_it NAME: slurmd and nodegate take the node for this one.
both_call_it() {
    expect 0 "this is $1," nodegate check --only node
    start_slurmd -vvvv
    eventually logged slurmd "NodeName += $1\$|Node[ _]?name: $1\$|slurmd-$1:"
    halt slurmd
}

test_the_node_name_is_found_as_slurmd_finds_it() {
    SLURM_CONF_LINES='NodeName=by_short NodeHostname=short
NodeName=by_full NodeHostname=full.example
NodeName=by_alias NodeHostname=nickname
NodeName=fallback NodeHostname=localhost'
    write_slurm_conf
    start_munged
    copy_config_to_node
    echo '192.0.2.99 real.example real nickname' >>/etc/hosts
    hostname short.example && both_call_it by_short
    hostname full.example && both_call_it by_full
    hostname real && both_call_it by_alias
    hostname SHORT && both_call_it fallback
}

test_memory_that_shrank() {
    start_munged
    memory 65534976
    write_cgroup_conf /etc/slurm
    least_slurm_conf 'NodeName=n1 RealMemory=64000'
    expect 3 'failed +node .*63999 < 64000' nodegate check
    echo 'SlurmdParameters=config_overrides' >>/etc/slurm/slurm.conf
    expect 0 'ready +node' nodegate check
    least_slurm_conf 'NodeName=n1 RealMemory=64000 State=CLOUD'
    expect 0 'ready +node' nodegate check
    echo 'SlurmctldParameters=a,node_reg_mem_percent=100' >>/etc/slurm/slurm.conf
    expect 3 '63999 < 64000' nodegate check
}

test_dynamic_nodes() {
    gpu_cluster gpu:1
    SLURM_CONF_LINES+=$'\nMaxNodeCount=10\nTreeWidth=65533'
    start_cluster
    hostname dyn1
    local options=(-Z --conf 'Gres=gpu:2 NodeAddr=192.0.2.11')
    start hold nodegate hold -- "${options[@]}"
    eventually logged hold 'gives dyn1 0 of the 2 gpu'
    logged hold 'node skipped'
    stop hold
    expect 0 'gres skipped' nodegate hold -- -F
    not says dyn1 on_head sinfo --Node
}

test_check_and_wait_do_not_fetch() {
    gpu_cluster gpu:2
    start_cluster
    expect 0 'skipped +gres +NOT CHECKED.*there is no .*no fetched copy' nodegate check
    not test -e /var/spool/slurmd/conf-cache
    slurmd -G -D &>/dev/null
    expect 1 'gives n1 0 of the 2 gpu' nodegate check
}

test_a_device_that_is_later_than_slurmd_would_wait() {
    gpu_cluster gpu:2
    mkdir /etc/head
    echo "$COMPLETE" >/etc/head/gres.conf
    start_cluster
    start_gated_slurmd
    eventually logged slurmd 'gres waiting: 0 of 2 device files'
    devices /dev/nvidia{0,1}
    eventually node_is IDLE
}

plugin_on_a_gpu_node() {
    plugstack optional "$@"
    gpu_cluster gpu:2
    start_cluster
    copy_config_to_node
    devices /dev/nvidia{0,1}
}

test_the_plugin_leaves_a_ready_slurmd_alone() {
    plugin_on_a_gpu_node rdma.ports=1
    echo "$COMPLETE" >/etc/slurm/gres.conf
    # The kernel knows when a process began only to the tick.
    sleep 0.1
    start_slurmd
    eventually logged slurmd 'rdma waiting'
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    not logged slurmd 'starting slurmd over'
}

test_slurmd_starts_over_only_once_even_without_a_marker() {
    plugin_on_a_gpu_node
    touch /run/nodegate
    start launcher slurmd -L /var/log/lab/slurmd
    eventually logged slurmd 'gres waiting'
    echo "$COMPLETE" >/etc/slurm/gres.conf
    eventually node_is IDLE
    expect 0 '^1$' grep -c 'starting slurmd over' /var/log/lab/slurmd
}

# reconfigure_with GRES GRES_CONF: what an administrator does on the controller.
reconfigure_with() {
    sed -i "/^NodeName=n1/ s/Gres=.*/Gres=$1/" /etc/head/slurm.conf
    echo "$2" >/etc/head/gres.conf
    on_head scontrol reconfigure
}

configless_gpu_node() {
    gpu_cluster gpu:2
    mkdir -p /etc/head
    echo "$1" >/etc/head/gres.conf
    devices /dev/nvidia{0..2}
    start_cluster
}

test_a_corrected_device_path_is_fetched() {
    configless_gpu_node 'Name=gpu File=/dev/nvidia[2-3]'
    start_gated_slurmd
    eventually logged slurmd 'missing /dev/nvidia3'
    reconfigure_with gpu:2 "$COMPLETE"
    eventually node_is IDLE
}

test_an_old_copy_is_fetched_again_before_release() {
    configless_gpu_node "$COMPLETE"
    start_gated_slurmd --set rdma.ports=1
    eventually logged slurmd 'gres ready'
    reconfigure_with gpu:2 'Name=gpu Count=0'
    sleep 2.5
    rdma_port mlx5_0 ACTIVE
    eventually logged slurmd 'gres waiting: .*0 of the 2 gpu'
    reconfigure_with gpu:2 "$COMPLETE"
    eventually node_is IDLE
}

test_the_plugin_notices_a_swap_made_before_it_was_loaded() {
    plugin_on_a_gpu_node
    mkdir /srv/{old,new}
    echo 'Name=gpu File=/dev/late' >/srv/old/gres.conf
    echo "$COMPLETE" >/srv/new/gres.conf
    ln -s old /srv/current
    ln -s /srv/current/gres.conf /etc/slurm/gres.conf
    sleep 0.1
    start_slurmd
    eventually logged slurmd 'Waiting for gres.conf file'
    ln -sfn new /srv/current
    devices /dev/late
    eventually node_is IDLE
}
