# `make fuzz`: runs on a lab node, where a made-up host name or path can do no harm.
# shellcheck shell=bash

# fuzz TARGET SECONDS
fuzz() {
    local program=parsers
    [[ $1 != c-api ]] || program=c_api
    mkdir corpus
    rdma_port mlx5_0 ACTIVE
    if ! FUZZ_TARGET=$1 "/opt/fuzz/$program" -max_total_time="$2" -timeout=10 -rss_limit_mb=1024 \
        -max_len=2048 -artifact_prefix=finding- corpus "/src/fuzz/inputs/$1" &>fuzz.log; then
        grep -v '^#[0-9]' fuzz.log | head -n 60
        echo "Keep this input, decoded from base64, in fuzz/inputs/$1:"
        base64 -w 0 finding-*
        echo
        exit 1
    fi
    echo "$1: $(grep DONE fuzz.log)"
}
