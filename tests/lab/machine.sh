# Stand-ins for a machine of another size, which slurmd and nodegate both see.
# shellcheck shell=bash

SYSTEM=/sys/devices/system

# processors SOCKETS CORES_PER_SOCKET THREADS_PER_CORE [CACHES_PER_SOCKET]: each L3 cache has its own
# NUMA node. slurmd gets this from hwloc. nodegate reads sysfs, and there only about the first CPU.
processors() {
    local caches=${4:-1} first=$SYSTEM/cpu/cpu0 file
    if [[ ! -v HWLOC_SYNTHETIC ]]; then
        mount -t tmpfs tmpfs $SYSTEM/cpu
        mount -t tmpfs tmpfs $SYSTEM/node
        mkdir -p $first/{topology,cache/index3} $SYSTEM/node/node0
        ln -s $SYSTEM/node/node0 $first/
        attributes $SYSTEM/node possible=0 has_cpu=0 has_memory=0
    fi
    export HWLOC_SYNTHETIC="package:$1 l3:$caches [numa] core:$(($2 / caches)) pu:$3"
    for file in online possible present; do echo "0-$(($1 * $2 * $3 - 1))" >$SYSTEM/cpu/$file; done
    echo "0-$(($2 * $3 - 1))" >$first/topology/core_siblings_list
    echo "0-$(($3 - 1))" >$first/topology/thread_siblings_list
    for file in node0/cpulist cache/index3/shared_cpu_list; do
        echo "0-$(($2 * $3 / caches - 1))" >$first/$file
    done
    printf '%08x\n' $(((1 << $2 * $3 / caches) - 1)) >$first/node0/cpumap
}

# memory KIB: programs that start after the first call see each change at once.
memory() {
    # The host's own NUMA nodes might promise more.
    [[ -v HWLOC_SYNTHETIC ]] || processors 1 2 1
    if [[ ! -e /etc/ld.so.preload ]]; then
        gcc -Wall -Wextra -Werror -shared -fPIC -o /usr/lib/fake-memory.so /src/tests/lab/fake-memory.c
        echo /usr/lib/fake-memory.so >/etc/ld.so.preload
    fi
    attributes /run "memory=$1"
}
