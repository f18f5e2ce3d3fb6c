# make           builds everything that `make install` installs
# make install   takes PREFIX, DESTDIR, BINDIR, INCLUDEDIR, LIBDIR, DATADIR, UNITDIR and SYSCONFDIR
# make deb, rpm  build packages into target/packages, or with ARCH=aarch64 into target/aarch64-*/packages
# make demo      boots a lab node without and with nodegate
# make test      runs the Rust tests and most scenarios; SUITE picks the lab's Slurm, ONLY a pattern of scenarios
# make scenarios runs every scenario, also those of the packages; it takes SUITE and ONLY too
# make aarch64   runs the Rust tests, and a boot with the debs, under qemu-user; it takes SUITE
# make test-full runs all on every Slurm release that Debian has, a real kernel, an upgrade, a patched Slurm and aarch64
# make bench     measures speed and a boot storm; ONLY picks rows
# make soak      plays simulated schedules and random boots; SCHEDULES says how many, SEEDS which boots
# make compare   plays generated options and files on real Slurm; CASES picks them
# make fuzz      fuzzes each of FUZZ_TARGETS for FUZZ_SECONDS
# make lint      runs the formatter and the linters

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
LIBDIR ?= $(PREFIX)/lib
DATADIR ?= $(PREFIX)/share
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSCONFDIR ?= /etc

CARGO ?= $(RUST_FOLDER)cargo
CARGO_TARGET_DIR ?= target
PROFILE ?= release
FEATURES ?=
CFLAGS ?= -O2 -g
# Where <slurm/spank.h> is, if not in the compiler's own path: -I/opt/slurm/include
SLURM_CPPFLAGS ?=
# With `yes`, links against glibc 2.28, so that the result loads on EL8. See scripts/make-sysroot.
PORTABLE ?=
# Raise it when the same version is packaged again, as for another Slurm.
REVISION ?= 1
# What to build for, as uname names it. Not from the environment, where the name has other uses.
HOST_ARCH := $(shell uname -m)
ARCH := $(HOST_ARCH)

BUILD := $(CARGO_TARGET_DIR)
# Only a cross build has these, whatever the environment says.
$(foreach name,RUST_TARGET RUST_FOLDER QEMU RUNNER,$(eval $(name) :=))
ifneq ($(ARCH),$(HOST_ARCH))
ifneq ($(ARCH),aarch64)
$(error ARCH must be $(HOST_ARCH) or aarch64)
endif
RUST_TARGET := $(ARCH)-unknown-linux-gnu
BUILD := $(CARGO_TARGET_DIR)/$(RUST_TARGET)
export CC := $(ARCH)-linux-gnu-gcc
export STRIP := $(ARCH)-linux-gnu-strip
ifeq ($(shell command -v $(CC)),)
$(error No $(CC): install Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross)
endif
RUST_FOLDER := $(shell scripts/cross-rust '$(abspath $(BUILD))/rust' $(RUST_TARGET))
ifneq ($(.SHELLSTATUS),0)
$(error Cannot get Rust for $(RUST_TARGET))
endif
export RUSTC := $(RUST_FOLDER)rustc
export RUSTDOC := $(RUST_FOLDER)rustdoc
# The command itself prints its completions, so even `make install` has to run it.
QEMU := $(abspath $(BUILD))/qemu-$(ARCH)
RUNNER := $(QEMU) -L /usr/$(ARCH)-linux-gnu
export CARGO_BUILD_TARGET := $(RUST_TARGET)
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := $(CC)
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER := $(RUNNER)
endif

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libnodegate.so.1
SYSTEM_LIBS := -lutil -lrt -lpthread -lm -ldl
HARDENING := -Wl,-z,defs,-z,now,-z,relro
WARNINGS := -Wall -Wextra

CARGO_OUT := $(BUILD)/$(patsubst dev,debug,$(PROFILE))
OUT := $(BUILD)/dist/$(PROFILE)
CARGO_FLAGS := --locked --profile $(PROFILE) --features '$(FEATURES)'
RUST_INPUTS := Cargo.toml Cargo.lock build.rs cbindgen.toml $(shell find src -name '*.rs')
HAVE_SLURM := $(shell $(CC) $(SLURM_CPPFLAGS) -E -include slurm/spank.h -xc /dev/null \
	>/dev/null 2>&1 && echo yes)
# A program built against a library outside the loader's path must be told where it is.
COMMA := ,
RPATH := $(if $(filter /lib% /usr/lib%,$(LIBDIR)),, -Wl$(COMMA)-rpath$(COMMA)$${libdir})

SYSROOT := $(abspath $(BUILD))/glibc-2.28
ifeq ($(PORTABLE),yes)
OLD_GLIBC := $(shell scripts/make-sysroot '$(SYSROOT)' $(ARCH))
ifneq ($(.SHELLSTATUS),0)
$(error Cannot get glibc 2.28; PORTABLE=no links against this machine's)
endif
endif

.PHONY: all install deb rpm demo test test-full scenarios schedules vm upgrade patched-package \
	aarch64 emulated bench soak compare fuzz lint setup lab staged FORCE
.DELETE_ON_ERROR:

PLUGINS := $(OUT)/spank_nodegate.so $(OUT)/spank_nodegate_job.so $(OUT)/node_features_nodegate.so

all: $(OUT)/nodegate $(OUT)/libnodegate.a $(OUT)/$(SONAME) $(if $(HAVE_SLURM),$(PLUGINS)) $(QEMU)
ifndef HAVE_SLURM
	@echo "No <slurm/spank.h>, so no plugins: install Slurm's headers or set SLURM_CPPFLAGS."
endif

ifdef QEMU
$(QEMU):
	scripts/unpack-qemu $(ARCH) '$@'
endif

# Touched only when it changes, so that `sudo make install` after `make` needs no cargo.
$(OUT)/options: FORCE
	@mkdir -p $(OUT)
	@options='$(SYSCONFDIR) $(FEATURES) $(OLD_GLIBC)'; [ "$$options" = "$$(cat $@ 2>/dev/null)" ] || echo "$$options" >$@

$(OUT)/nodegate: $(RUST_INPUTS) $(OUT)/options
	NODEGATE_SYSCONFDIR='$(SYSCONFDIR)' $(CARGO) rustc $(CARGO_FLAGS) --bin nodegate -- \
		$(addprefix -Clink-arg=,$(OLD_GLIBC))
	cp -f $(CARGO_OUT)/nodegate $@

$(OUT)/libnodegate.a: $(RUST_INPUTS) $(OUT)/options
	NODEGATE_SYSCONFDIR='$(SYSCONFDIR)' $(CARGO) rustc $(CARGO_FLAGS) --lib --crate-type staticlib
	cp -f $(CARGO_OUT)/libnodegate.a $@

# Linked here because rustc cannot give symbols a version. nodelete, because Rust's runtime does
# not survive being unloaded many times.
$(OUT)/$(SONAME): $(OUT)/libnodegate.a packaging/libnodegate.map
	$(CC) -shared $(OLD_GLIBC) $(LDFLAGS) $(HARDENING) -o $@ -Wl,-soname,$(SONAME) -Wl,-z,nodelete \
		-Wl,--version-script=packaging/libnodegate.map -Wl,--gc-sections \
		-Wl,--whole-archive $< -Wl,--no-whole-archive -Wl,--as-needed $(SYSTEM_LIBS)

# Always rebuilt: Slurm refuses a plugin built against another release's headers.
$(PLUGINS): $(OUT)/%.so: slurm/%.c $(OUT)/$(SONAME) FORCE
	$(CC) -shared -fPIC $(WARNINGS) -Iinclude $(SLURM_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) \
		$(OLD_GLIBC) -o $@ $< -Wl,--as-needed $(OUT)/$(SONAME) -ldl \
		-Wl,-rpath,'$$ORIGIN/..$(if $(RPATH),:$(LIBDIR))'

# $(call configure,FOLDER,TEMPLATES,MODE): installs each NAME.in as NAME, with @VARIABLES@ filled in.
FILLED := PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR UNITDIR SYSCONFDIR VERSION RPATH SYSTEM_LIBS
configure = install -d '$(DESTDIR)$(1)' && for template in $(2); do \
	file='$(DESTDIR)$(1)'/$$(basename $$template .in) && \
	sed $(foreach name,$(FILLED),-e 's|@$(name)@|$($(name))|g') $$template >"$$file" && \
	chmod $(or $(3),644) "$$file" || exit; done

# $(call completion,SHELL,FILE)
completion = $(RUNNER) $(OUT)/nodegate completions $(1) >$(OUT)/completion && \
	install -D -m 644 $(OUT)/completion '$(DESTDIR)$(DATADIR)/$(2)' && rm $(OUT)/completion

install: all
	install -D -m 755 $(OUT)/nodegate '$(DESTDIR)$(BINDIR)/nodegate'
	for name in health prolog epilog; do ln -sf nodegate '$(DESTDIR)$(BINDIR)'/nodegate-$$name; done
	install -D -m 644 include/nodegate.h '$(DESTDIR)$(INCLUDEDIR)/nodegate.h'
	install -d '$(DESTDIR)$(LIBDIR)/nodegate'
	install -m 644 $(OUT)/libnodegate.a '$(DESTDIR)$(LIBDIR)/'
	install -m 755 $(OUT)/$(SONAME) '$(DESTDIR)$(LIBDIR)/'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libnodegate.so'
	ln -sfr '$(DESTDIR)$(BINDIR)/nodegate' '$(DESTDIR)$(LIBDIR)/nodegate/worker'
	@$(call configure,$(BINDIR),packaging/nodegate-setup.in,755)
	@$(call configure,$(LIBDIR)/pkgconfig,packaging/nodegate.pc.in)
	@$(call configure,$(DATADIR)/nodegate,packaging/systemd/*.conf.in)
	@$(call configure,$(UNITDIR),packaging/systemd/*.service.in)
	@$(foreach n,1 3 5,$(call configure,$(DATADIR)/man/man$(n),packaging/man/*.$(n).in);)
	for name in health prolog epilog setup; do \
		ln -sf nodegate.1 '$(DESTDIR)$(DATADIR)'/man/man1/nodegate-$$name.1; done
	@$(call completion,bash,bash-completion/completions/nodegate)
	@$(call completion,zsh,zsh/site-functions/_nodegate)
	@$(call completion,fish,fish/vendor_completions.d/nodegate.fish)
ifdef HAVE_SLURM
	install -m 755 $(PLUGINS) '$(DESTDIR)$(LIBDIR)/nodegate/'
endif
	[ -n '$(DESTDIR)' ] || [ "$$(id -u)" != 0 ] || '$(BINDIR)/nodegate-setup' refresh

PACKAGES ?= $(abspath $(BUILD))/packages
# Empty without Slurm's headers, and then no plugin package is made.
SLURM_VERSION = $(if $(HAVE_SLURM),$(shell scripts/slurm-version $(CC) $(SLURM_CPPFLAGS)))

deb rpm: export PORTABLE := $(or $(PORTABLE),yes)

deb:
	+packaging/deb/build '$(PACKAGES)' $(VERSION)-$(REVISION) $(SLURM_VERSION)

rpm:
	+rpmbuild -bb --quiet packaging/nodegate.spec --define '_topdir $(PACKAGES)/rpmbuild' \
		--define '_rpmdir $(PACKAGES)' --define 'source_tree $(CURDIR)' \
		--define 'nodegate_version $(VERSION)' --define 'revision $(REVISION)' \
		$(if $(RUST_TARGET),--target $(ARCH)) $(if $(HAVE_SLURM),--define 'slurm_version $(SLURM_VERSION)') \
		$(if $(SLURM_PACKAGE),--define 'slurm_package $(SLURM_PACKAGE)')

# The lab: a Debian tree with Slurm, and nodegate installed for it. See docs/testing.md.
SUITE ?= $(shell . /etc/os-release && echo "$$VERSION_CODENAME")
LAB := $(abspath $(CARGO_TARGET_DIR))/lab/$(SUITE)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
FOR_LAB := SLURM_CPPFLAGS="-I'$(LAB)/include'" CFLAGS='$(CFLAGS) -Werror' PORTABLE=yes
LAB_INSTALL := install DESTDIR='$(LAB)/stage' $(FOR_LAB)

setup:
	@scripts/install-packages

lab: setup
	@mkdir -p '$(LAB)/include'
	@$(SUDO) tests/lab/make-root '$(SUITE)' '$(LAB)/root'
	@ln -sfn ../root/usr/include/slurm '$(LAB)/include/slurm'
	@$(MAKE) -s $(LAB_INSTALL) PREFIX=/opt/nodegate

demo: lab
	@for act in stock_with_late_dns stock_with_late_fabric gated stock_with_late_gres \
		gated_with_late_gres stock_with_dead_mount gated_with_dead_mount \
		stock_after_a_crash gated_after_a_crash without_job_hooks with_job_hooks; do \
		$(SUDO) tests/lab/boot '$(LAB)' tests/demo.sh $$act || exit; \
	done

test: lab
	$(if $(ONLY),,$(CARGO) test --locked)
	@$(SUDO) tests/lab/run --quick '$(LAB)' '$(ONLY)'

# It is long, so it goes on after a failure, and the schedules use the time that the lab leaves idle.
test-full: setup
	$(CARGO) test --locked
	@env --default-signal=INT nice -n 19 $(MAKE) -s schedules & failed=; \
	for part in $(foreach suite,bookworm trixie forky,'scenarios SUITE=$(suite)') \
		vm upgrade patched-package aarch64; do \
		$(MAKE) -s $$part || failed="$$failed, make $$part"; \
	done; \
	wait $$! || failed="$$failed, make schedules"; \
	[ -z "$$failed" ] || { echo "Failed:$${failed#,}"; exit 1; }

scenarios: staged
	@$(SUDO) tests/lab/run '$(LAB)' '$(ONLY)'

SCHEDULES ?= 300000

schedules:
	SCHEDULES=$(SCHEDULES) $(CARGO) test --release --locked --lib -- every_schedule in_no_schedule

# What some full_test_* scenarios need besides. With folders among the inputs, a removed file counts too.
STAGED := $(LAB)/stage/opt/staged-$(PROFILE)
STAGED_INPUTS := $(RUST_INPUTS) Makefile README.md CHANGELOG.md tests/custom.rs tests/lab/build-consumers \
	$(shell find src c-examples docs examples include packaging scripts slurm)

staged: lab
	@$(MAKE) -s $(STAGED)

$(STAGED): $(STAGED_INPUTS) $(LAB)/root/.contents
	@rm -rf $(addprefix '$(LAB)'/stage/opt/,staged-* packages glibc-2.28)
	@$(MAKE) -s $(LAB_INSTALL) PREFIX=/opt/nodegate-panic PROFILE=dev FEATURES=panic-injection
	@$(MAKE) -s deb rpm $(FOR_LAB) PACKAGES='$(LAB)/stage/opt/packages'
	@[ ! -d '$(SYSROOT)' ] || cp -al '$(SYSROOT)' '$(LAB)/stage/opt/'
	@tests/lab/build-consumers '$(abspath $(CARGO_TARGET_DIR))' '$(LAB)/stage/opt'
	@touch $@

upgrade: staged
	@tests/lab/build-release-0.2 '$(LAB)'
	@for case in under_a_hold under_a_drain_of_the_hold under_a_drain_of_the_watch by_the_changelog; \
	do for way in drop_in plugin; do \
		$(SUDO) tests/lab/boot '$(LAB)' tests/upgrade.sh $$case $$way || exit; \
		echo "ok    upgrade::$$case $$way"; \
	done; done

BUILDER_LAB := $(dir $(LAB))builder

patched-package: staged
	@$(SUDO) tests/lab/make-builder '$(LAB)/root' '$(BUILDER_LAB)/root'
	@$(SUDO) ln -sfn '$(LAB)/stage' '$(BUILDER_LAB)/stage'
	@$(SUDO) tests/lab/boot '$(BUILDER_LAB)' tests/patched-package.sh build_and_run

VM_LAB := $(dir $(LAB))vm
VM_PACKAGES := linux-image-amd64,initramfs-tools,qemu-system-x86,nfs-kernel-server,autofs,e2fsprogs,xfsprogs

vm: lab
	@$(SUDO) tests/lab/make-root trixie '$(VM_LAB)/root' $(VM_PACKAGES)
	@$(SUDO) ln -sfn '$(LAB)/stage' '$(VM_LAB)/stage'
	@for guest in soft_roce hard_nfs automount pcie system_bus cgroup_mount; do \
		$(SUDO) tests/lab/boot '$(VM_LAB)' tests/vm.sh in_guest $$guest || exit; \
	done
	@for faults in kernel_lines real_reboots; do \
		$(SUDO) tests/lab/boot '$(VM_LAB)' tests/vm-faults.sh $$faults || exit; \
	done

aarch64:
	@scripts/install-packages $(if $(filter-out aarch64,$(HOST_ARCH)),gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
	@$(MAKE) -s emulated ARCH=aarch64 LAB='$(LAB)-arm64'

# The rest of `make aarch64`, in a make that has the cross tools.
IN_EMULATION := $(SUDO) $(if $(QEMU),tests/lab/emulate '$(QEMU)')

# Emulated, a schedule takes a fifth of a second. `make schedules` plays the many.
emulated: $(QEMU)
	SCHEDULES=50 $(CARGO) test --locked
	@mkdir -p '$(LAB)/include'
	@$(IN_EMULATION) tests/lab/make-root --arm64 '$(SUITE)' '$(LAB)/root'
	@ln -sfn ../root/usr/include/slurm '$(LAB)/include/slurm'
	@rm -rf '$(LAB)/stage'
	@$(MAKE) -s deb rpm $(FOR_LAB) PROFILE=dev PACKAGES='$(LAB)/stage/opt/packages'
	@tests/lab/check-aarch64-packages '$(LAB)/stage/opt/packages' '$(SYSROOT)' $(QEMU)
	@for way in command plugin; do \
		$(IN_EMULATION) tests/lab/boot '$(LAB)' tests/aarch64.sh by_the_$$way || exit; \
		echo "ok    aarch64::held_by_the_$$way"; \
	done

# Its baseline for DNS is the Slurm of this suite.
bench:
	@$(MAKE) -s lab SUITE=trixie
	@$(SUDO) benches/run '$(dir $(LAB))trixie' '$(ONLY)'

SEEDS ?= 1 300

soak: lab schedules
	@$(SUDO) env SEEDS='$(SEEDS)' JOBS=10 tests/lab/run '$(LAB)'

CASES ?= 1 620

compare: lab
	@$(SUDO) env CASES='$(CASES)' tests/lab/run '$(LAB)'

FUZZ_TARGETS ?= $(notdir $(wildcard fuzz/inputs/*))
FUZZ_SECONDS ?= 600

fuzz: lab
	@scripts/install-packages clang libclang-rt-dev
	@fuzz/build '$(abspath $(CARGO_TARGET_DIR))/fuzz' '$(LAB)/stage/opt/fuzz'
	@printf '%s\n' $(FUZZ_TARGETS) | xargs -P "$$(nproc)" -I TARGET \
		$(SUDO) tests/lab/boot '$(LAB)' fuzz/fuzz.sh fuzz TARGET $(FUZZ_SECONDS)

C_SOURCES := $(wildcard slurm/*.c c-examples/*.c ffi-tests/*.c tests/*/*.c tests/frozen/*/*.c \
	benches/*.c fuzz/*.c)
# The lab compiles it, since it needs the header that the lab has.
C_STAND_INS := $(wildcard tests/lab/nvml/*.c)
SCRIPTS := .ci/run benches/run fuzz/build $(wildcard scripts/* */*.sh tests/*/*.sh) \
	$(addprefix tests/lab/,boot build-consumers build-release-0.2 build-slurmd check-aarch64-packages \
		emulate make-builder make-root run) \
	$(addprefix packaging/,nodegate-setup.in removal-guard deb/build deb/postinst deb/prerm)

lint: setup
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets --all-features -- -D warnings
	$(CARGO) clippy --locked --all-targets --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --no-deps
	$(CC) -fsyntax-only $(WARNINGS) -Werror -Iinclude $(SLURM_CPPFLAGS) $(C_SOURCES)
	$(CC) -fsyntax-only $(WARNINGS) -Werror -std=c99 -pedantic include/nodegate.h
	cppcheck --quiet --error-exitcode=1 --enable=warning,portability -Iinclude \
		'-DSPANK_PLUGIN(name,version)=' $(C_SOURCES) $(C_STAND_INS)
	mandoc -T lint -W warning packaging/man/*.in
	shellcheck --external-sources $(SCRIPTS)
