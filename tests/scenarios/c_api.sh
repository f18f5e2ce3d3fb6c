# The installed library, and the C programs of ffi-tests/ and c-examples/ built against it.
# shellcheck shell=bash

# What the C tests count on: a DNS server, a port that stays INIT, one that is ACTIVE, and 4 GPUs.
surroundings() {
    start_dns
    write_resolv_conf
    rdma_port mlx5_0 ACTIVE
    rdma_port stuck0 INIT
    install_fake_nvml
}

# Valgrind emulates signals and process creation, so each test also runs without it.
passes() {
    surroundings
    build "ffi-tests/$1.c"
    expect 0 '^$' "./$1"
    expect 0 '^$' "${VALGRIND[@]}" "./$1"
}

test_results() { passes results; }
test_bad_arguments() { passes bad_arguments; }
test_cancellation() { passes cancellation; }
test_the_host_is_left_as_it_was() { passes host_state; }
test_after_fork() { passes after_fork; }
test_many_threads() { passes threads; }
test_hold() { passes hold; }
test_programs_in_any_host() { passes programs; }
test_the_gres_watcher() { passes watcher; }
test_a_running_gate() { passes running; }
test_custom_checks() { passes custom; }
full_test_a_panic_becomes_an_error() { PREFIX=/opt/nodegate-panic passes panic; }

test_warnings() {
    write_slurm_conf
    copy_config_to_node
    rm /usr/bin/scontrol
    passes warnings
}

test_two_thousand_loads() {
    surroundings
    compile ffi-tests/reload.c -pthread "-I$PREFIX/include" -ldl
    expect 0 '^$' ./reload "$PREFIX/lib/libnodegate.so.1" 2000
    expect 0 '^$' "${VALGRIND[@]}" ./reload "$PREFIX/lib/libnodegate.so.1" 20
}

test_the_static_library_works_without_a_worker() {
    surroundings
    local name
    for name in results host_state; do
        build_static "ffi-tests/$name.c"
        expect 0 '^$' "./$name"
    done
}

test_the_examples() {
    surroundings
    build c-examples/find_controller.c
    expect 0 'ctl.cluster.example:6817' "${VALGRIND[@]}" ./find_controller
    build c-examples/check_node.c
    expect 0 'rdma: 1 port active' "${VALGRIND[@]}" ./check_node auto=false rdma.ports=1
    expect 1 'rdma: 1 of 2 ports active' "${VALGRIND[@]}" ./check_node auto=false rdma.ports=2
    expect 2 'did you mean "ports"' "${VALGRIND[@]}" ./check_node rdma.prots=2
    build c-examples/watch_gres.c
    printf 'GresTypes=gpu\nNodeName=n1 Gres=gpu:1\n' >/etc/slurm/slurm.conf
    start watch "${VALGRIND[@]}" ./watch_gres
    eventually logged watch '0 of the 1 gpu'
    echo 'Name=gpu File=/dev/null' >/etc/slurm/gres.conf
    expect_end watch 0
    build c-examples/wait_for_fabric.c
    start example ./wait_for_fabric 2
    eventually logged example '1 of 2 ports active'
    terminate example
    expect_end example 4
}

test_exports_are_the_header_and_are_versioned() {
    local library=$PREFIX/lib/libnodegate.so
    gcc -E -P "$PREFIX/include/nodegate.h" | grep -o 'nodegate_[a-z_]*(' | tr -d '(' | sort >declared
    # frozen.sh shows that each has the right version.
    nm -D --defined-only "$library" | awk '$2 != "A" { print $3 }' |
        sed 's/@@NODEGATE_1\.[0-9]*$//; t; s/$/ has no version/' | sort >exported
    expect 0 'nodegate_hold' cat declared
    expect 0 '^$' diff declared exported
    expect 0 'soname: \[libnodegate.so.1\].*NODELETE' readelf -d "$library"
    not says 'undefined symbol' ldd -r "$library"
}

test_the_plugin_exports_only_what_spank_wants() {
    expect 0 $'^plugin_name\nplugin_type\nplugin_version\nslurm_spank_init\nspank_plugin_version$' \
        nm -D --defined-only --just-symbols "$PREFIX/lib/nodegate/spank_nodegate.so"
}

test_a_thousand_tries_at_a_dead_mount() {
    fuse_mount dead /dead hang
    build ffi-tests/dead_mount.c
    # glibc counts what is in its own cache as in use.
    GLIBC_TUNABLES=glibc.malloc.tcache_count=0 expect 0 '^$' ./dead_mount
    # A stuck process never ends, so this is also the most that there ever were: one for each check.
    eventually says '^3$' stuck_processes
    eventually says '^3$' pgrep -c worker
}
