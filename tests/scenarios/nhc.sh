# The manual's recipe for running NHC as a check, on a stand-in, since Debian has no NHC.
# shellcheck shell=bash disable=SC2016 # The stand-in expands its own variables.

# Like NHC, it evaluates its arguments, then reads its sysconfig file, and has settings under which it
# exits 0 without a verdict or drains the node itself. Its one check is the program $CONFFILE.
nhc_with_the_recipe() {
    script /usr/sbin/nhc 'SYSCONFIGDIR=/etc/default NAME=nhc CONFFILE=/etc/nhc/nhc.conf' \
        'for argument; do eval "$argument"; done' \
        '[[ ! -f $SYSCONFIGDIR/$NAME ]] || . "$SYSCONFIGDIR/$NAME"' \
        '[[ $DETACHED_MODE == 1 || $NHC_RM == sge || $EVAL_LINE || ! -f $CONFFILE ]] && exit 0' \
        '"$CONFFILE" && exit 0' \
        '[[ $MARK_OFFLINE == 0 ]] || touch /tmp/drained' \
        '[[ $SILENT == 1 ]] || echo "Health check failed"' \
        '[[ $NHC_CHECK_ALL == 1 && $NHC_CHECK_FORKED == 1 ]]'
    script /etc/nhc/nhc.conf 'test -e /tmp/healthy'
    fenced docs/nhc.md nhc >/etc/nodegate/nodegate.toml
}

test_a_failing_nhc_fails_whatever_its_sysconfig_file_says() {
    local settings
    nhc_with_the_recipe
    expect 1 'its last output: Health check failed' nodegate check --only nhc
    for settings in DETACHED_MODE=1 'export MARK_OFFLINE=1' NHC_RM=sge EVAL_LINE=true SILENT=1 \
        'NHC_CHECK_ALL=1 NHC_CHECK_FORKED=1'; do
        echo "$settings" >/etc/default/nhc
        expect 1 'its last output: Health check failed' nodegate check --only nhc
    done
    not test -e /tmp/drained
    touch /tmp/healthy
    expect 0 'nhc passed' nodegate check --only nhc
}

test_the_other_settings_of_nhcs_sysconfig_file_still_count() {
    nhc_with_the_recipe
    mv /etc/nhc/nhc.conf /etc/nhc/site.conf
    echo CONFFILE=/etc/nhc/site.conf >/etc/default/nhc
    expect 1 'Health check failed' nodegate check --only nhc
}

test_no_job_starts_while_a_detached_nhc_fails() {
    nhc_with_the_recipe
    echo DETACHED_MODE=1 >/etc/default/nhc
    start_cluster
    submit 'test -e /tmp/healthy'
    start_gated_slurmd
    eventually logged slurmd 'nhc waiting'
    throughout 2 job_is 1 PENDING
    touch /tmp/healthy
    eventually job_is 1 COMPLETED
}

full_test_stock_slurm_loses_a_job_while_a_detached_nhc_fails() {
    nhc_with_the_recipe
    echo DETACHED_MODE=1 >/etc/default/nhc
    # shellcheck disable=SC2034 # The lab shares it.
    SLURM_CONF_LINES=$'HealthCheckProgram=/usr/sbin/nhc\nHealthCheckInterval=300'
    start_cluster
    submit 'test -e /tmp/healthy'
    start_slurmd
    eventually job_is 1 FAILED
}
