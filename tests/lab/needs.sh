# Plays a need of slurmd's twice: stock Slurm loses something, and then nodegate holds until the cure.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

OPTIONS=() JOB=true

# compare LOSS PATTERN CURE...: on a cluster that is running.
compare() {
    submit "$JOB"
    start_slurmd "${OPTIONS[@]}"
    eventually "$1"
    halt slurmd slurmctld
    pkill -KILL slurmstepd || true
    rm -rf /var/spool/slurm{ctl,}d/* /run/slurm/conf
    start_slurmctld

    # The node may still have traces of job 1.
    submit --hold true
    submit "$JOB"
    # shellcheck disable=SC2016 # The inner shell expands it.
    start slurmd bash -c 'nodegate hold -- "$@" && exec slurmd -D "$@"' - "${OPTIONS[@]}"
    eventually logged slurmd "waiting: $2"
    throughout 1 is_unregistered
    "${@:3}"
    eventually job_is 2 COMPLETED
    eventually node_is IDLE
}

loses_slurmd() { has_ended slurmd; }

loses_node() { node_has DRAIN; }

loses_job() { job_is 1 FAILED || says 'requeued held|JobHeld' on_head squeue --format=%r; }

loses_job_or_node() { loses_job || loses_node; }

loses_anything() { loses_slurmd || loses_job_or_node; }

loses_registration() { loses_slurmd || logged slurmd 'Unable to register'; }

# on_a_late_share LINES LOSS PATTERN: slurm.conf has those lines. Head sees /apps, and the node not yet.
on_a_late_share() {
    mkdir -p /apps
    separate_mounts
    mount -t tmpfs -o size=1m tmpfs /apps
    SLURM_CONF_LINES=$1
    start_cluster
    compare "$2" "$3" umount /apps
}

needs_release() { (($(slurm_release | tr -d .) >= ${1/./})) || skip "$2 came with Slurm $1"; }

# spool_cluster MOUNT_OPTIONS
spool_cluster() {
    mkdir /spool
    mount -t tmpfs -o "$1" tmpfs /spool
    SLURM_CONF_LINES=SlurmdSpoolDir=/spool
    start_cluster
    copy_config_to_node
}

CONTAINED=$'JobContainerType=job_container/tmpfs\nPrologFlags=Contain'

# Debian's Slurm adds the node's name to BasePath.
job_container_conf() { mkdir -p /etc/head /{var,apps}/jobs/n1 && echo "$*" >/etc/head/job_container.conf; }

slurms_folder() { dirname /usr/lib/*/slurm-wlm/libslurmfull.so; }

# own_files: a cluster whose node has its own copy of Slurm's files.
own_files() {
    start_cluster
    copy_config_to_node
}

# move_to_late_share FILE: it becomes a link into /apps, which `mount_share` brings.
move_to_late_share() {
    local real
    real=$(realpath "$1")
    mkdir -p /apps /export
    mv "$real" /export/
    ln -s "/apps/${real##*/}" "$real"
}

mount_share() { mount --bind /export /apps; }
