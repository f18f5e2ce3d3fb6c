# SRV resolution, with glibc's res_nsearch as the judge.
# shellcheck shell=bash

NAME=_slurmctld._tcp
GOOD=192.0.2.1 OTHER=192.0.2.2 EMPTY=192.0.2.3 CLOSED=192.0.2.4
SILENT=192.0.2.5 SERVFAIL=192.0.2.6 REFUSED=192.0.2.7 NOTIMP=192.0.2.8
QUICK='options timeout:1 attempts:1'

# Each record's target says which server and which domain it came from.
start_servers() {
    local zone number options=()
    for zone in a.test b.test host.test under_score.test site.local; do
        options+=("--srv-host=$NAME.$zone,from.$zone,6817")
    done
    for number in {1..40}; do
        options+=("--srv-host=$NAME.big.test,ctl$number.big.test,6817,$number")
    done
    compile tests/lab/glibc-srv.c -lresolv
    on_head ip address add "$CLOSED/24" dev eth0
    faulty_dns_server "$SILENT" silent
    faulty_dns_server "$SERVFAIL" servfail
    faulty_dns_server "$REFUSED" refused
    faulty_dns_server "$NOTIMP" notimp
    dns_server empty "$EMPTY"
    dns_server other "$OTHER" "--srv-host=$NAME.a.test,other.server,6817"
    dns_server good "$GOOD" "${options[@]}" "$@" \
        "--server=/silent.test/$SILENT" "--server=/servfail.test/$SERVFAIL" \
        "--server=/refused.test/$REFUSED" "--txt-record=$NAME.nodata.test,text" \
        "--srv-host=$NAME.odd.test,my_ctl.odd.test,6817" \
        "--cname=$NAME.alias.test,$NAME.b.test"
}

slurmd_forces_ndots() { (($(slurm_release | tr -d .) >= 2511)); }

resolv_conf() { printf '%s\n' "$@" >/etc/resolv.conf; }

our_records() {
    { nodegate resolve --json "$NAME" || true; } |
        jq -r '.records[] | "\(.target) \(.port) \(.priority) \(.weight)"'
}

# both_find TARGET|nothing: glibc and nodegate find the same records, with this among them.
both_find() {
    local theirs ours
    theirs=$(./glibc-srv "$NAME" | sort)
    ours=$(our_records | sort)
    [[ $ours == "$theirs" ]] || fail "glibc found '$theirs' and nodegate '$ours'"
    [[ $'\n'${ours:-nothing } == *$'\n'"$1 "* ]] || fail "both found '$ours', expected $1"
}

# finds TARGET|nothing RESOLV_CONF_LINES...
finds() {
    resolv_conf "${@:2}"
    both_find "$1"
}

test_search_lists_as_glibc() {
    start_servers
    local server="nameserver $GOOD"
    finds from.a.test "$server" 'search a.test b.test'
    finds from.b.test "$server" 'search none.test b.test a.test'
    finds from.a.test "$server" 'domain b.test' 'search a.test'
    finds from.b.test "$server" 'search a.test' 'domain b.test'
    finds from.b.test "$server" 'search a.test' 'search b.test'
    finds from.a.test "$server" 'search a.test a..b'
    finds nothing "$server" 'search a..b a.test'
    finds from.a.test "$server" 'search x.test # a.test'
    finds from.a.test "$server" 'search a.test.'
    finds from.a.test "$server" $'search\tA.Test'
    finds from.a.test "$server" "search $(echo d{1..9}.test) a.test"
    finds from.under_score.test "$server" 'search under_score.test'
    finds from.site.local "$server" 'search site.local'
    finds my_ctl.odd.test "$server" 'search odd.test'
    finds from.b.test "$server" 'search alias.test'
    finds nothing "$server"
    NAME=$NAME.b.test. finds from.b.test "$server" 'search a.test'
    NAME=$NAME. finds nothing "$server" 'search a.test'
}

test_the_host_name_and_the_environment_as_glibc() {
    start_servers
    local server="nameserver $GOOD"
    hostname node1.host.test
    finds from.host.test "$server"
    finds from.a.test "$server" 'search a.test'
    finds nothing "$server" 'search none.test'
    LOCALDOMAIN=b.test finds from.b.test "$server" 'search a.test'
    LOCALDOMAIN='' finds nothing "$server" 'search a.test'
    RES_OPTIONS=attempts:0 finds nothing "$server" 'search a.test'
}

test_the_bare_name_and_ndots_as_glibc() {
    start_servers "--srv-host=$NAME,from.root,6817"
    local server="nameserver $GOOD"
    if slurmd_forces_ndots; then
        # This slurmd forces ndots to 2, so the judge must too.
        export RES_OPTIONS=ndots:2
    else
        finds from.root "$server" 'search a.test'
    fi
    finds from.a.test "$server" 'search a.test' 'options ndots:2'
    finds from.root "$server" 'search . a.test' 'options ndots:2'
    finds from.root "$server" 'search none.test' 'options ndots:2'
    RES_OPTIONS=ndots:2 finds from.a.test "$server" 'search a.test' 'options ndots:1'
}

test_failing_search_domains_as_glibc() {
    start_servers
    local lines=("nameserver $GOOD" "$QUICK ndots:2")
    finds from.a.test "${lines[@]}" 'search nodata.test a.test'
    finds from.a.test "${lines[@]}" 'search servfail.test a.test'
    finds nothing "${lines[@]}" 'search refused.test a.test'
    finds nothing "${lines[@]}" 'search silent.test a.test'
    finds nothing "${lines[@]}" 'search servfail.test'
}

test_server_lists_as_glibc() {
    start_servers
    local bad lines=('search a.test' "$QUICK ndots:2")
    finds from.a.test "${lines[@]}" "nameserver $GOOD" "nameserver $OTHER"
    finds other.server "${lines[@]}" "nameserver $OTHER" "nameserver $GOOD"
    finds nothing "${lines[@]}" "nameserver $EMPTY" "nameserver $GOOD"
    for bad in "$CLOSED" "$SILENT" "$SERVFAIL" "$REFUSED" "$NOTIMP" 198.51.100.1; do
        finds from.a.test "${lines[@]}" "nameserver $bad" "nameserver $GOOD"
    done
    finds from.a.test "${lines[@]}" "nameserver "{"$SILENT","$SILENT","$GOOD"}
    finds nothing "${lines[@]}" "nameserver "{"$CLOSED","$CLOSED","$CLOSED","$GOOD"}
    # Servers that race would make these fail now and then.
    for _ in {1..20}; do
        finds from.a.test "${lines[@]}" "nameserver "{"$GOOD","$EMPTY","$REFUSED"}
    done
}

test_odd_files_as_glibc() {
    start_servers
    local server="nameserver $GOOD"
    finds from.a.test 'junk' 'options bogus' 'nameserver 300.1' '; note' "$server" 'search a.test'
    finds from.a.test "$server # note" 'search a.test' 'options timeout:0 edns0 trust-ad'
    finds from.a.test 'nameserver 0300.0.513' 'search a.test'
    finds nothing " $server" 'search a.test'
    finds nothing "$server"$'\r' $'search a.test\r'
    expect 1 'Windows line ends' nodegate resolve
    finds nothing $'\xef\xbb\xbf'"$server" 'search a.test'
    expect 1 'byte-order mark' nodegate resolve
    printf '%s\nsearch a.test' "$server" >/etc/resolv.conf
    both_find from.a.test
}

test_without_a_server_the_local_one_is_asked_as_glibc() {
    compile tests/lab/glibc-srv.c -lresolv
    hostname n1.a.test
    both_find nothing
    start dns dnsmasq -k --conf-file=/dev/null --no-resolv --no-hosts --log-facility=- \
        --local=/#/ "--srv-host=$NAME.a.test,from.localhost,6817"
    eventually logged dns started
    both_find from.localhost
    finds from.localhost 'search a.test'
    rm /etc/resolv.conf
    both_find from.localhost
}

test_tcp_and_ipv6_as_glibc() {
    on_head ip address add fe80::53/64 dev eth0 nodad
    ip address add fe80::11/64 dev eth0 nodad
    start_servers --listen-address=fe80::53
    finds ctl40.big.test "nameserver $GOOD" 'search big.test'
    finds ctl40.big.test 'nameserver fe80::53%eth0' 'search big.test'
    finds from.a.test "nameserver $GOOD" 'search a.test' 'options use-vc'
    expect_json 'all(.trace[]; .tcp)' nodegate resolve --json
}

test_rotate_spreads_queries_as_glibc() {
    start_servers
    resolv_conf "nameserver "{"$GOOD","$OTHER"} 'search a.test' 'options rotate ndots:2'
    eventually says from.a.test ./glibc-srv "$NAME"
    eventually says other.server ./glibc-srv "$NAME"
    eventually says from.a.test our_records
    eventually says other.server our_records
}

test_an_answer_without_srv_for_the_bare_name_as_glibc() {
    start_servers "--cname=$NAME,web.a.test" --host-record=web.a.test,192.0.2.80
    resolv_conf "nameserver $GOOD" 'search a.test'
    if slurmd_forces_ndots; then
        RES_OPTIONS=ndots:2 both_find from.a.test
    else
        both_find nothing
        expect 1 "for $NAME: an answer without SRV records" nodegate resolve
    fi
}

test_the_trace_tells_failures_apart() {
    start_servers
    resolv_conf "nameserver "{"$SERVFAIL","$REFUSED","$SILENT"} "$QUICK"
    expect_json '[.trace[].reply] == ["servfail", "refused", "timeout"]' nodegate resolve --json
    resolv_conf "nameserver "{198.51.100.1,"$CLOSED","$EMPTY"} "$QUICK"
    expect_json '[.trace[].reply] == ["unreachable", "port_closed", "nxdomain"]' \
        nodegate resolve --json
    expect 1 "asked $EMPTY for $NAME: NXDOMAIN" nodegate resolve
}

test_records_come_in_priority_order() {
    start_dns "--srv-host=$NAME.p.test,backup,6818,20,99" \
        "--srv-host=$NAME.p.test,primary,6817,5,1" "--srv-host=$NAME.p.test,third,6819,300,0"
    write_resolv_conf
    expect_json '.records == [
        {target: "primary", port: 6817, priority: 5, weight: 1},
        {target: "backup", port: 6818, priority: 20, weight: 99},
        {target: "third", port: 6819, priority: 300, weight: 0}]' \
        nodegate resolve --json "$NAME.p.test"
}

test_an_answer_too_large_for_slurmd_fails_the_controller_check() {
    start_servers
    resolv_conf "nameserver $GOOD" 'search big.test'
    expect 3 'slurmd reads at most 512' nodegate check
    start_slurmd
    eventually logged slurmd 'DNS SRV lookup failed'
}

test_nxdomain_is_not_cached() {
    dns_server dns "$HEAD_IP" "--auth-server=ns.$DOMAIN,$HEAD_IP" "--auth-zone=$DOMAIN" --auth-ttl=3600
    write_resolv_conf
    start resolve nodegate resolve --timeout 5m "$NAME.$DOMAIN."
    eventually logged resolve NXDOMAIN
    stop dns
    start_dns
    expect_end resolve 0
}

# The first server's 30 s timeout, tried 5 times, would outlast the lab's patience.
stuck_on_a_silent_server() {
    faulty_dns_server "$SILENT" silent
    resolv_conf "$@" "search $DOMAIN" 'options timeout:30 attempts:5'
    start wait nodegate wait --set controller.srv=$NAME --set controller.timeout=5m
    eventually logged dns-silent query
}

test_a_new_resolv_conf_cuts_a_hopeless_query_short() {
    start_dns
    start_controller
    ln -sf /run/resolve/resolv.conf /etc/resolv.conf
    mkdir /run/resolve
    stuck_on_a_silent_server "nameserver $SILENT"
    write_resolv_conf
    expect_end wait 0
}

test_a_new_route_cuts_a_hopeless_query_short() {
    on_head ip address add 198.51.100.53/32 dev eth0
    start_dns --listen-address=198.51.100.53
    start_controller
    stuck_on_a_silent_server "nameserver "{198.51.100.53,"$SILENT","$SILENT"}
    ip route add 198.51.100.53 dev eth0
    expect_end wait 0
}

test_hosts_are_resolved_as_slurmd_resolves_them() {
    start_dns --host-record="both.$DOMAIN,192.0.2.50"
    write_resolv_conf
    local check=(nodegate check --only dns --set dns.host=both)
    expect 0 'both is 192.0.2.50' "${check[@]}"
    echo '192.0.2.60 both' >>/etc/hosts
    expect 0 'both is 192.0.2.60' "${check[@]}"
    echo 'hosts: dns' >/etc/nsswitch.conf
    expect 0 'both is 192.0.2.50' "${check[@]}"
    expect 1 'absent' nodegate check --only dns --set dns.host=absent
}

test_a_late_host_name_brings_its_search_domain() {
    start_dns
    resolv_conf "nameserver $HEAD_IP"
    start wait nodegate wait --only dns --set dns.host=ctl
    eventually logged wait 'ctl does not resolve'
    hostname "n1.$DOMAIN"
    expect_end wait 0
}
