# Ways in which sites install Slurm and authenticate, other than Debian's defaults.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# Takes Debian's programs off the node. Head and the scenario itself still find them.
without_packaged_slurm() {
    local program
    mkdir /usr/lib/head-programs
    for program in /usr/sbin/{slurmd,sackd} /usr/bin/{scontrol,sinfo}; do
        [[ -e $program ]] || continue
        cp "$program" /usr/lib/head-programs/
        rm "$program"
    done
    PATH=/usr/lib/head-programs:$PATH
}

# As after the package is removed. A unit that stayed would name a slurmd to wait for.
without_slurmd() { rm /usr/sbin/slurmd* /lib/systemd/system/slurmd.service; }

# Slurm under its own prefix and sysconfdir, behind a link, with the unit that it ships.
source_built_slurm() {
    [[ -d /sw/slurm/built ]] || skip 'the lab builds Slurm only for a stable Debian release'
    without_packaged_slurm
    ln -s built /sw/slurm/current
    mkdir -p /etc/site/slurm
    sed s/built/current/ /sw/slurm/built/share/slurmd.service >/etc/systemd/system/slurmd.service
}

# The unit names a slurmd in /apps, which is empty until /srv/apps is mounted there.
slurm_on_a_share() {
    without_packaged_slurm
    mkdir -p /apps /srv/apps/slurm/{bin,sbin}
    cp /usr/lib/head-programs/slurmd /srv/apps/slurm/sbin/
    cp /usr/lib/head-programs/{scontrol,sinfo} /srv/apps/slurm/bin/
    sed 's|^ExecStart=/usr|ExecStart=/apps/slurm|' /lib/systemd/system/slurmd.service \
        >/etc/systemd/system/slurmd.service
}

# From now on, what is mounted on the node or on head does not show on the other.
separate_mounts() {
    in_background head-mounts unshare --mount bash -ec 'echo unshared; exec sleep infinity'
    eventually logged head-mounts unshared
    ON_HEAD=(nsenter --target "${pids[head-mounts]}" --mount --root --wd "${ON_HEAD[@]}")
}

# Gives head sockets of its own, so that the node cannot borrow its credentials.
separate_credentials() {
    local folder
    separate_mounts
    for folder in /run/{munge,slurm,slurmctld}; do
        mkdir -p "$folder"
        on_head mount -t tmpfs -o mode=755 tmpfs "$folder"
    done
}

# Call it before the controller starts. munged is then not started at all.
auth_slurm() {
    [[ $(slurm_release) != 22.05 ]] || skip 'auth/slurm came with Slurm 23.11'
    separate_credentials
    mkdir -p /etc/head
    (umask 077 && head -c 1024 /dev/urandom | tee /etc/slurm/slurm.key >/etc/head/slurm.key)
    AUTH_LINES=$'AuthType=auth/slurm\nCredType=cred/slurm'
}

# late_clock SECONDS: sets SKEWED to what a command is run through to see a clock that far behind.
late_clock() {
    gcc -Wall -Wextra -Werror -shared -fPIC "-DSKEW=$1" "${@:2}" -o /usr/lib/skewed-clock.so /src/tests/lab/skewed-clock.c
    SKEWED=(env LD_PRELOAD=/usr/lib/skewed-clock.so)
}
