# Slurm's accounting on head: Debian's slurmdbd on its MariaDB.
# shellcheck shell=bash disable=SC2154,SC2034 # The lab shares these variables.

start_database() {
    local options=(--no-defaults --user=root --datadir=/var/lib/accounting --innodb-log-file-size=4M
        --innodb-buffer-pool-size=32M --innodb-use-native-aio=0)
    expect 0 '' mariadb-install-db "${options[@]}" --force --skip-test-db
    start_on_head mariadbd mariadbd "${options[@]}" --socket=/run/accounting.socket \
        --bind-address=127.0.0.1 --skip-grant-tables
    eventually logged mariadbd 'ready for connections'
    # slurmdbd would make it, but with the client library of MariaDB 11.8 its next query then fails.
    in_database 'CREATE DATABASE slurm_acct_db'
}

in_database() { mariadb --no-defaults --socket=/run/accounting.socket --execute="$1"; }

# start_slurmdbd [LINES...]
# shellcheck disable=SC2120 # Scenarios pass the lines.
start_slurmdbd() {
    (umask 077 && printf '%s\n' DbdHost=head SlurmUser=root StorageType=accounting_storage/mysql \
        StorageHost=127.0.0.1 StorageUser=root "$@" >/etc/head/slurmdbd.conf)
    start_on_head slurmdbd slurmdbd -D
    eventually says ControlHost on_head sacctmgr show cluster
}

# All that `start_cluster` starts but slurmctld, and slurmdbd.
start_accounting() {
    SLURM_CONF_LINES+=$'\nAccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=head'
    start_dns
    write_resolv_conf
    write_slurm_conf
    start_munged
    start_database
    start_slurmdbd
}

start_cluster_with_accounting() {
    start_accounting
    start_slurmctld
    eventually has_event 'Cluster Registered'
}

events() { on_head sacctmgr --noheader --parsable2 show event All_Time Format=NodeName,Start,End,State,Reason; }

# has_event PATTERN: the controller sends its events with a delay.
has_event() { says "$1" events; }
