# The node_features plugin.
# shellcheck shell=bash disable=SC2154 # The lab shares these variables.

# features_cluster PLUGINS LINES...: the lines go into the node's check for its fabric.
features_cluster() {
    local packaged=(/usr/lib/*/slurm-wlm)
    SLURM_CONF_LINES+=$'\n'"PluginDir=${packaged[0]}:/opt/nodegate/lib/nodegate"$'\n'"NodeFeaturesPlugins=$1"
    NODE_KEYS+=" ${OWN_FEATURES-Features=rack4}"
    printf '%s\n' '[rdma]' 'feature = "ib_ready"' "${@:2}" >/etc/nodegate/nodegate.toml
    rdma_port mlx5_0 INIT
    start_cluster
}

# active_features_are SORTED_LIST
active_features_are() {
    [[ $(on_head sinfo --noheader --nodes=n1 --format=%b | sed "s/(null)//" | tr , '\n' | sort | paste -sd,) == "$1" ]]
}

test_it_holds_slurmd_and_not_the_controller() {
    features_cluster nodegate
    start_slurmd
    eventually comment_is 'nodegate: rdma*'
    is_unregistered
    terminate slurmd
    expect_end slurmd 143
    start_slurmd
    eventually logged slurmd 'nodegate: rdma waiting'
    rdma_port mlx5_0 ACTIVE
    eventually is_registered
    expect 0 '^n1$' on_head srun --quiet -C 'ib_ready&rack4' hostname
    not logged slurmctld 'nodegate: (rdma|releasing|not holding)'
    terminate slurmd
    expect_end slurmd 0
}

test_a_table_for_other_nodes_gives_no_feature_and_takes_no_hold() {
    gpu_cluster gpu:1
    devices /dev/nvidia0
    mkdir -p /etc/head
    echo 'Name=gpu Count=0' >/etc/head/gres.conf
    features_cluster nodegate 'required = false' '[[gres]]' 'nodes = "a[1-4]"' 'feature = "h100"' 'required = false'
    copy_config_to_node
    start_slurmd
    eventually comment_is 'nodegate: gres*'
    echo 'Name=gpu File=/dev/nvidia0' >/etc/slurm/gres.conf
    eventually node_is IDLE
    active_features_are rack4
}

test_a_constraint_runs_only_where_the_fabric_is_ready() {
    SLURM_CONF_LINES="NodeName=n2 NodeHostname=n2 NodeAddr=$NODE_IP Port=7002"
    features_cluster nodegate 'required = false'
    # The second node is a second slurmd, with a fabric and a spool folder of its own.
    start n2 unshare --mount --uts bash -ec 'hostname n2; mount -t tmpfs tmpfs /var/spool/slurmd
        cp -r /sys/class/infiniband /tmp/; mount --bind /tmp/infiniband /sys/class/infiniband
        echo "4: ACTIVE" >/sys/class/infiniband/mlx5_0/ports/1/state
        mkdir -p /run/slurm /run/nodegate; mount -t tmpfs tmpfs /run/slurm; mount -t tmpfs tmpfs /run/nodegate
        touch /run/slurmd.pid /tmp/n2.pid; mount --bind /tmp/n2.pid /run/slurmd.pid; exec slurmd -D'
    start_slurmd
    eventually node_is IDLE
    eventually says ib_ready on_head scontrol show node n2
    expect 0 '^n2$' on_head srun --quiet -C ib_ready printenv SLURMD_NODENAME
    expect 0 '^n1$' on_head srun --quiet -C rack4 printenv SLURMD_NODENAME
    expect 1 'not available|Invalid feature' on_head srun -C ib_ready --nodelist=n1 true
}

# follows_the_fabric PLUGINS FEATURES_WITHOUT FEATURES_WITH
follows_the_fabric() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES=RebootProgram=/usr/local/bin/reboot-node
    features_cluster "$1" 'required = false'
    start_slurmd
    eventually node_is IDLE
    active_features_are "$2"
    rdma_port mlx5_0 ACTIVE
    kill -HUP "${pids[slurmd]}"
    eventually active_features_are "$3"
    expect 0 '^n1$' on_head srun --quiet -C ib_ready hostname
    rdma_port mlx5_0 DOWN
    stop slurmd
    start_slurmd
    eventually active_features_are "$2"
    not says '!' on_head scontrol show node n1
    expect 0 '^n1$' on_head srun --quiet hostname
    not test -e /tmp/rebooting
}

test_a_feature_comes_and_goes_and_slurm_confs_stay() {
    follows_the_fabric nodegate rack4 ib_ready,rack4
}

mode_helper() {
    script /usr/local/bin/mode 'echo fast'
    mkdir /etc/head
    printf 'Feature=%s Helper=/usr/local/bin/mode\n' fast slow >/etc/head/helpers.conf
}

beside_helpers() {
    mode_helper
    follows_the_fabric "$1" fast,rack4 fast,ib_ready,rack4
}

test_before_the_helpers_plugin() { beside_helpers nodegate,helpers; }
test_after_the_helpers_plugin() { beside_helpers helpers,nodegate; }

test_a_late_gres_conf_starts_slurmd_over() {
    gpu_cluster gpu:1
    features_cluster nodegate 'required = false'
    copy_config_to_node
    start_slurmd
    eventually logged slurmd 'gres waiting'
    devices /dev/gpu0
    echo 'Name=gpu File=/dev/gpu0' >/etc/slurm/gres.conf
    eventually node_is IDLE
    expect 0 '^0$' on_head srun --quiet --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES
}

start_slurmd_and_watch() {
    sed -i '1i watch = "report"\nwatch_interval = 1\nwatch_grace = 1\nwatch_settle = 1' /etc/nodegate/nodegate.toml
    start_slurmd
    start watch nodegate watch
    eventually node_is IDLE
}

# slurmd then registers again, with the features that it started with.
restart_controller_once_the_watch_is_done() {
    eventually says '"is_record_clear": ?true' cat /run/nodegate/status.json
    restart_controller
    eventually node_is IDLE
}

test_a_feature_that_the_watch_took_away_stays_away_after_a_new_registration() {
    features_cluster nodegate 'required = false'
    rdma_port mlx5_0 ACTIVE
    start_slurmd_and_watch
    eventually active_features_are ib_ready,rack4
    rdma_port mlx5_0 DOWN
    eventually active_features_are rack4
    restart_controller_once_the_watch_is_done
    eventually active_features_are rack4
}

makes_no_call_for() {
    local before
    before=$(calls_to_the_controller)
    sleep "$1"
    [[ $(calls_to_the_controller) == "$before" ]]
}

test_a_feature_that_came_late_costs_no_call_until_slurmd_registers_again() {
    features_cluster nodegate 'required = false'
    start_slurmd_and_watch
    rdma_port mlx5_0 ACTIVE
    eventually says ib_ready on_head scontrol show node
    # A slow registration could still arrive.
    sleep 60
    not makes_no_call_for 13
    sleep 60
    makes_no_call_for 13 || makes_no_call_for 13
    restart_controller
    eventually node_is IDLE
    eventually active_features_are ib_ready,rack4
}

# follows_with_the_watch PLUGINS FEATURES_WITHOUT FEATURES_WITH
follows_with_the_watch() {
    features_cluster "$1" 'required = false'
    start_slurmd_and_watch
    local began
    began=$(on_head scontrol show node n1 | grep -o 'SlurmdStartTime=[^ ]*')
    rdma_port mlx5_0 ACTIVE
    eventually active_features_are "$3"
    submit -C ib_ready 'until [ -e /tmp/finish ]; do sleep 0.1; done'
    eventually job_is 1 RUNNING
    rdma_port mlx5_0 DOWN
    eventually active_features_are "$2"
    touch /tmp/finish
    eventually job_is 1 COMPLETED
    expect 1 'not available|Invalid feature' on_head srun -C ib_ready true
    rdma_port mlx5_0 ACTIVE
    eventually active_features_are "$3"
    expect 0 '^n1$' on_head srun --quiet -C ib_ready hostname
    expect 0 "$began" on_head scontrol show node n1
    restart_controller_once_the_watch_is_done
    eventually active_features_are "$3"
}

test_the_watch_makes_a_feature_follow_its_check_beside_a_job() {
    follows_with_the_watch nodegate rack4 ib_ready,rack4
}

test_and_does_so_beside_the_helpers_plugin() {
    mode_helper
    follows_with_the_watch helpers,nodegate fast,rack4 fast,ib_ready,rack4
}

test_and_for_a_nodes_only_feature() {
    OWN_FEATURES=''
    follows_with_the_watch nodegate "" ib_ready
}
