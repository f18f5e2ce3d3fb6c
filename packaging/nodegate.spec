# `make rpm` runs this, and defines source_tree, nodegate_version, revision and slurm_version.
%{!?slurm_package: %global slurm_package slurm}
%global unit_folder /usr/lib/systemd/system
%global guard %{_libdir}/nodegate/removal-guard
%global debug_package %{nil}
%global _build_id_links none
# These steps differ between distributions, and some fail on Debian. Stripping is done below.
%global __os_install_post %{nil}
%define _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
# EL8's first releases cannot read zstd.
%global _binary_payload w6.gzdio

Name: nodegate
Version: %{nodegate_version}
Release: %{revision}%{?dist}
Summary: Readiness gate for Slurm nodes
License: MIT OR Apache-2.0
Requires(preun): coreutils, findutils, gawk, grep, sed

%description
nodegate holds a Slurm node's registration until DNS, the fabric, its GPUs and
its filesystems are ready, and says what it is waiting for.

%package devel
Summary: C header and static library of nodegate
Requires: nodegate%{?_isa} = %{version}-%{release}

%description devel
The header, the static library and the pkg-config file of nodegate's C API.

%if %{defined slurm_version}
%package slurm
Summary: nodegate's plugins for Slurm %{slurm_version}
Requires: nodegate%{?_isa} = %{version}-%{release}
Requires: %{slurm_package} = %{slurm_version}

%description slurm
The two SPANK plugins and the node_features plugin. Slurm loads them only in its
own version.
%endif

%install
cd '%{source_tree}'
make -s install DESTDIR='%{buildroot}' PREFIX=%{_prefix} LIBDIR=%{_libdir} UNITDIR=%{unit_folder}
"${STRIP:-strip}" --strip-unneeded '%{buildroot}%{_bindir}/nodegate' '%{buildroot}%{_libdir}/libnodegate.so.1'
install -d '%{buildroot}/etc/nodegate/conf.d' '%{buildroot}%{_datadir}/licenses/nodegate'
scripts/list-licences >'%{buildroot}%{_datadir}/licenses/nodegate/LICENSES'
install -d '%{buildroot}%{_docdir}/nodegate'
cp -r README.md CHANGELOG.md docs c-examples examples include slurm '%{buildroot}%{_docdir}/nodegate/'
install packaging/removal-guard '%{buildroot}%{guard}'

%post
/sbin/ldconfig
[ "$1" = 1 ] || %{_bindir}/nodegate-setup refresh

%postun -p /sbin/ldconfig

%preun
[ "$1" = 0 ] || exit 0
# rpm comes here even if the plugin package has refused to go, and the plugins need the library.
%{guard} %{_bindir}/nodegate* %{_libdir}/nodegate/*.so || exit
%{_bindir}/nodegate-setup off

%files
%dir /etc/nodegate
%dir /etc/nodegate/conf.d
%{_bindir}/nodegate*
%{_libdir}/libnodegate.so.1
%dir %{_libdir}/nodegate
%{_libdir}/nodegate/worker
%{guard}
%{unit_folder}/nodegate-*.service
%{_datadir}/nodegate
%{_datadir}/bash-completion/completions/nodegate
%{_datadir}/fish/vendor_completions.d/nodegate.fish
%{_datadir}/zsh/site-functions/_nodegate
%{_mandir}/man[15]/*
%license %{_datadir}/licenses/nodegate
%doc %{_docdir}/nodegate

%files devel
%{_includedir}/nodegate.h
%{_libdir}/libnodegate.a
%{_libdir}/libnodegate.so
%{_libdir}/pkgconfig/nodegate.pc
%{_mandir}/man3/*

%if %{defined slurm_version}
%preun slurm
[ "$1" != 0 ] || [ ! -x %{guard} ] || %{guard} %{_libdir}/nodegate/*.so

%files slurm
%{_libdir}/nodegate/*.so
%endif
