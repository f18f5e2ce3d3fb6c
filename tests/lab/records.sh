# What the controller says of the node and its jobs.
# shellcheck shell=bash

is_registered() { says 'SlurmdStartTime=[0-9]' on_head scontrol show node n1; }

is_unregistered() { says 'SlurmdStartTime=None' on_head scontrol show node n1; }

# node_is STATE, such as IDLE. Flags count: IDLE+DRAIN is not IDLE.
node_is() { says "State=$1 " on_head scontrol show node n1; }

# submit [SBATCH_OPTIONS...] SCRIPT: queues a job. The lab's first job is job 1.
submit() { on_head sbatch --quiet --output=/var/log/lab/job-%j "${@:1:$#-1}" --wrap "${*: -1}"; }

job_state() { on_head squeue --noheader --states=all --jobs="$1" --format=%T; }

# job_is ID STATE
job_is() { [[ $(job_state "$1") == "$2" ]]; }

# node_has FLAG, such as DRAIN.
node_has() { says " State=([A-Z_]+\+)*$1[+ ]" on_head scontrol show node n1; }

# node_line KEY: free text, without who set it and when.
node_line() { on_head scontrol show node n1 | sed -n "s/ \[root@[^]]*\]$//; s/^   $1=//p"; }

# shellcheck disable=SC2053 # Both take a shell pattern.
{
    comment_is() { [[ $(node_line Comment) == $1 ]]; }
    reason_is() { [[ $(node_line Reason) == $1 ]]; }
}

# From now on, each scontrol on the node adds its arguments to /tmp/scontrol-calls.
count_scontrol_calls() {
    mv /usr/bin/scontrol /usr/lib/scontrol
    # shellcheck disable=SC2016 # The script expands them.
    script /usr/bin/scontrol '[[ $HOSTNAME == head ]] || echo "$*" >>/tmp/scontrol-calls' \
        'exec /usr/lib/scontrol "$@"'
}

resume() { on_head scontrol update NodeName=n1 State=RESUME; }

# As with a Slurm that was built without a shared library: nodegate finds none that it can use.
hide_slurms_library() {
    mv /usr/sbin/slurmd /usr/lib/slurmd
    script /usr/sbin/slurmd 'exec -a slurmd /usr/lib/slurmd "$@"'
    count_scontrol_calls
}
