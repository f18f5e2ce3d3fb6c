# Statistics, and the rows of the table that `make bench` prints.
# shellcheck shell=bash

# percentile PERCENT COLUMN FILE
percentile() {
    awk -v column="$2" '{ print $column }' "$3" | sort -g |
        awk -v percent="$1" '{ all[NR] = $1 } END { print all[int((NR - 1) * percent / 100 + 0.5) + 1] }'
}

calculate() { awk "BEGIN { print $1 }"; }

# row TITLE UNIT FILE [COLUMN COLUMN]: each line of the file has nodegate's figure and the baseline's, by
# default as its first two.
row() {
    local ours theirs our_column=${4:-1} their_column=${5:-2}
    ours=$(percentile 50 "$our_column" "$3") theirs=$(percentile 50 "$their_column" "$3")
    printf '%-34s %-3s %9.3f %9.3f   %9.3f %9.3f %9.3f %7d\n' "$1" "$2" \
        "$ours" "$(percentile 95 "$our_column" "$3")" "$theirs" "$(percentile 95 "$their_column" "$3")" \
        "$(calculate "$theirs / $ours")" "$(wc -l <"$3")"
}

# note FORMAT VALUES...
note() {
    # shellcheck disable=SC2059 # Callers give the format.
    printf "    $1\n" "${@:2}"
}

heading() {
    echo "$(sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1), $(nproc) cores," \
        "Linux $(uname -r), Slurm $(slurm_release)"
    printf '%-38s %19s   %19s %9s\n' '' nodegate baseline 'baseline/'
    printf '%-38s %9s %9s   %9s %9s %9s %7s\n' '' median p95 median p95 nodegate samples
}
