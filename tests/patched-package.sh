# `make patched-package`: builds Debian's Slurm package with the patch, by the manual's recipe.
# shellcheck shell=bash

build_and_run() {
    PATH=${PATH#/opt/nodegate/bin:}
    expect 0 . dpkg --install /opt/packages/{nodegate,libnodegate-dev}_*.deb
    cd /srv/package/slurm-wlm-*/ || exit
    eval "$(fenced docs/install.md patch-variables)"
    # Only to save time.
    export DEB_BUILD_OPTIONS='noopt nocheck noautodbgsym' DPKG_DEB_COMPRESSOR_TYPE=none
    as_documented docs/install.md patch-debian &>/var/log/lab/build
    cd /tmp || exit
    expect 0 'nodegate \(>=' dpkg-deb --field /srv/package/slurmd_*.deb Depends
    expect 0 . dpkg --install /srv/package/{slurmd,slurm-wlm-basic-plugins}_*.deb
    expect 0 . as_documented docs/install.md patch-check
    : >/var/log/lab/build

    slurmd_waits_for_dns_and_runs_a_job
    echo "ok    Debian's package of Slurm $(slurm_release), with the patch, waits for DNS and runs a job"
}
