# Reboots and power cycles of the node, as slurmd and the controller see them.
# shellcheck shell=bash

# A time namespace gives what `start` runs next an uptime of one second.
new_boot() {
    [[ ! -v pids[slurmd] ]] || halt slurmd
    rm -rf /run/nodegate /var/lib/nodegate/run /run/slurm
    # Slurm compares whole seconds.
    sleep 4
    local uptime
    read -r uptime _ </proc/uptime
    # shellcheck disable=SC2034 # lab.sh uses it.
    ON_NODE=(unshare --time --boottime "-$((${uptime%.*} - 1))")
}

# Slurm sees such a boot only if it is later than the node's last answer. It notes an answer up to 2 s
# late, and its whole seconds put the boot up to 3 s early.
unplanned_boot() {
    [[ ! -v pids[slurmd] ]] || halt slurmd
    sleep 3
    new_boot
}

# cloud_cluster RESUME_TIMEOUT: a CLOUD node, whose power switch is the file /tmp/power. Without
# PrivateData=cloud, scontrol of 22.05 does not show it while it is off.
cloud_cluster() {
    script /usr/local/bin/power-on 'touch /tmp/power'
    script /usr/local/bin/power-off 'rm -f /tmp/power'
    NODE_KEYS+=' State=CLOUD'
    SLURM_CONF_LINES+=$'\nResumeProgram=/usr/local/bin/power-on\nSuspendProgram=/usr/local/bin/power-off'
    SLURM_CONF_LINES+=$'\nResumeFailProgram=/usr/local/bin/power-off\nSuspendTime='${SUSPEND_TIME:-3600}
    SLURM_CONF_LINES+=$'\nSuspendTimeout='${SUSPEND_TIMEOUT:-2}$'\nResumeTimeout='$1
    SLURM_CONF_LINES+=$'\n'${PRIVATE_DATA-PrivateData=cloud}
    start_cluster
}

power_down() {
    on_head scontrol update NodeName=n1 State=POWER_DOWN
    eventually not test -e /tmp/power
    halt slurmd
    eventually node_has POWERED_DOWN
}

# A node that `scontrol reboot` can be tried on. Its RebootProgram only makes /tmp/rebooting.
rebootable_cluster() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES+=$'\nRebootProgram=/usr/local/bin/reboot-node\nResumeTimeout='$1
    start_cluster
    start_slurmd
    eventually node_is IDLE
}

# scontrol_reboot [OPTIONS...]
scontrol_reboot() {
    on_head scontrol reboot "$@" n1
    eventually test -e /tmp/rebooting
    new_boot
}
