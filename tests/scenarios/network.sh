# The network check, on real veth links.
# shellcheck shell=bash

# network KEY=VALUE...: one look.
network() {
    local settings=("${@/#/--set=network.}")
    nodegate check --only network "${settings[@]}"
}

# A link whose far end, on head, is called far0 and is down.
add_link() { ip link add "$1" type veth peer name far0 netns head; }

plug_in() {
    ip link set "$1" up
    on_head ip link set far0 up
    eventually says 'state UP' ip link show "$1"
}

test_carrier_and_ipv4() {
    add_link ib0
    expect 1 'ib0 is down' network interface=ib0
    ip link set ib0 up
    expect 1 'ib0 has no carrier' network interface=ib0
    plug_in ib0
    expect 1 'ib0 has carrier but no address yet' network interface=ib0
    ip address add 169.254.7.7/16 dev ib0
    expect 1 'other than a link-local one' network interface=ib0
    ip address add 198.51.100.11/24 dev ib0
    expect 0 'ib0 has 198.51.100.11' network 'interface=ib*'
    expect 1 'no IPv6 address' network interface=ib0 family=ipv6
    on_head ip link set far0 down
    eventually says 'ib0 has no carrier' network interface=ib0
}

test_a_tentative_ipv6_address_is_waited_for() {
    add_link ib0
    plug_in ib0
    sysctl -qw net.ipv6.conf.ib0.dad_transmits=1000
    ip address add 2001:db8::11/64 dev ib0
    start wait nodegate wait --only network --set network.interface=ib0
    eventually logged wait 'ib0 has 2001:db8::11, but it is still tentative'
    sysctl -qw net.ipv6.conf.ib0.dad_transmits=1
    ip address del 2001:db8::11/64 dev ib0
    ip address add 2001:db8::11/64 dev ib0
    expect_end wait 0
    not says tentative ip address show ib0 scope global
}

test_a_duplicate_ipv6_address_is_not_usable() {
    add_link ib0
    plug_in ib0
    on_head ip address add 2001:db8::11/64 dev far0 nodad
    ip address add 2001:db8::11/64 dev ib0
    eventually says "a duplicate of another host's" network interface=ib0
}

test_routes() {
    expect 0 'the route to head is over eth0' network route_to=head
    expect 1 'no route to 198.51.100.1' network route_to=198.51.100.1
    expect 1 'no default route' network route_to=default
    ip route add default via "$HEAD_IP"
    expect 0 'the default route is over eth0' network route_to=default
    expect 1 'no default route' network route_to=default family=ipv6
    ip route add unreachable 198.51.100.0/24
    expect 1 'no route to 198.51.100.1' network route_to=198.51.100.1
    on_head ip link set eth0 down
    eventually says 'over eth0, which has no carrier' network route_to=default
}

test_a_tcp_port() {
    expect 1 'head:53 does not answer .*connection refused' network connect=head:53
    start_dns
    expect 0 'head:53 answers' network connect=head:53
}

test_an_address_that_comes_after_network_online() {
    ip address flush dev eth0
    start wait nodegate wait --only network --set network.family=any
    eventually logged wait 'eth0 has carrier but no address yet'
    throughout 1 is_running wait
    ip address add "$NODE_IP/24" dev eth0
    expect_end wait 0
}

test_a_rename_during_the_wait() {
    add_link ibP1s2
    ip address add 198.51.100.11/24 dev ibP1s2
    start wait nodegate wait --only network --set network.interface=ib0
    eventually logged wait 'no interface matches ib0; found .*ibP1s2'
    ip link set ibP1s2 name ib0
    plug_in ib0
    expect_end wait 0
}

test_a_check_that_passed_early_must_still_pass_at_the_end() {
    start_dns
    start wait nodegate wait --set auto=false --set network.connect=head:53 --set rdma.ports=1
    eventually logged wait 'network ready'
    stop dns
    rdma_port mlx5_0 ACTIVE
    eventually logged wait 'network waiting'
    start_dns
    expect_end wait 0
}

test_a_count_of_interfaces() {
    local number
    for number in {0..3}; do
        ip link add "hsn$number" type veth peer name "switch$number"
        ip address add "198.51.100.1$number/24" dev "hsn$number"
        ip link set "hsn$number" up
    done
    ip link set switch0 up
    expect 0 'hsn0 has' nodegate wait --only network --set 'network.interface=hsn*'
    start wait nodegate wait --only network --set 'network.interface=hsn*' --set network.count=4
    eventually logged wait '1 of 4 interfaces usable; hsn1 has no carrier'
    for number in {1..3}; do ip link set "switch$number" up; done
    expect_end wait 0
    expect 0 $'interface = "hsn\\*"\ncount = 4' nodegate init
}
