# Needs Rust. Each target first installs the Debian packages that it lacks, and says so.

CARGO ?= cargo

BUILD_PACKAGES := clang gcc libc6-dev libelf-dev libpcap-dev libpcre2-dev libvectorscan-dev pkg-config zlib1g-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) iproute2
PYTHON_PACKAGES := gcc python3-dev python3-venv
TEST_PACKAGES := $(DEMO_PACKAGES) $(PYTHON_PACKAGES) mininet curl ethtool iputils-ping nftables openssl tcpdump \
	openvswitch-switch python3-prometheus-client python3-jsonschema python3-yaml nfdump busybox-static \
	chromium chromium-driver netcat-openbsd etcd-server bird2 dnsmasq-base isc-dhcp-client
BENCH_PACKAGES := $(DEMO_PACKAGES) ethtool iperf3 iputils-ping nftables openvswitch-switch openvswitch-switch-dpdk \
	etcd-server openssl tcpdump librte-mempool-ring23 librte-net-null23 librte-net-pcap23
GUEST_PACKAGES := $(TEST_PACKAGES) kmod qemu-system-x86
DEB_PACKAGES := binutils dpkg-dev jq
FUZZ_PACKAGES := $(BUILD_PACKAGES) g++
LINT_PACKAGES := $(BUILD_PACKAGES) $(PYTHON_PACKAGES) node-typescript shellcheck

# The property tests try the same cases every time, unless given another seed.
export PROPTEST_RNG_SEED ?= 1

# Most tests wait for the kernel or a peer more than they compute.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 1)))

# The same for the tests and for clippy, which then share the build scripts' work.
CHECKED = --profile checked --locked --workspace --no-default-features
TEST_IN_GUEST = WEIR_NO_SKIP=1 RUST_TEST_THREADS=1 $(CARGO) test --profile checked --locked --no-fail-fast -p weir -p weir-datapath \
	--config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/on-debian-kernel"]'

# Cargo cannot reach make's job server, and would warn of that.
unexport MAKEFLAGS MFLAGS

.PHONY: build demo package test-package test-programs test snapshots test-debian-kernel conformance bench soak fuzz lint rust

build: rust
	@scripts/need-packages $(BUILD_PACKAGES)
	$(CARGO) build --release --locked -p weir

demo: rust
	@scripts/need-packages $(DEMO_PACKAGES)
	$(CARGO) run --release --locked -p weir -- demo

package: build
	@scripts/need-packages $(DEB_PACKAGES)
	@rm -f target/weir_*.deb
	CARGO='$(CARGO)' scripts/package target/release/weir

# The tags that are left out judge the name and address of whoever builds it.
test-package: package
	@scripts/need-packages debootstrap lintian systemd-container
	lintian --fail-on error,warning target/weir_*.deb \
		--suppress-tags bogus-mail-host,bogus-mail-host-in-debian-changelog,root-in-contact
	scripts/test-package target/weir_*.deb

test-programs: rust
	@scripts/need-packages $(BUILD_PACKAGES)
	@scripts/need-packages $(TEST_PACKAGES) && scripts/python-tools & \
		$(CARGO) test $(CHECKED) --no-run; built=$$?; wait $$! && exit $$built

test: test-programs
	scripts/run-tests $(CARGO) test $(CHECKED)

# Records what was added to the stable surface, and refuses to record a break. See docs/compatibility.md.
snapshots: rust
	@scripts/need-packages $(BUILD_PACKAGES) python3
	WEIR_RECORD=1 $(CARGO) test $(CHECKED) --lib surface::

test-debian-kernel: rust
	@scripts/need-packages $(GUEST_PACKAGES)
	$(TEST_IN_GUEST) --lib --test live --test scenarios -- offload:: isolation:: xdp ::kernel::
	$(TEST_IN_GUEST) --test kernel -- --skip order:: --skip every_strategy
	$(TEST_IN_GUEST) --test policy -- --include-ignored guests:: wire:: host::management_o

conformance: build
	@scripts/need-packages iproute2 $(PYTHON_PACKAGES)
	@scripts/python-tools
	target/python/bin/python tests/conformance.py $(if $(SERIAL),--serial) "$$CASES"

bench: rust
	@scripts/need-packages $(BENCH_PACKAGES)
	$(CARGO) build --release --locked -p weir
	$(CARGO) run --release --locked -p weir-bench -- $(BENCH)

soak: build
	@scripts/need-packages $(DEMO_PACKAGES)
	$(CARGO) run --release --locked -p weir-bench -- soak $(SOAK)

fuzz: rust
	@scripts/need-packages $(FUZZ_PACKAGES)
	scripts/fuzz $(or $(FUZZ),60)

# Clippy comes last: it locks the build directory, which tests that start beside it must get first.
lint: rust
	@scripts/need-packages $(LINT_PACKAGES)
	$(CARGO) fmt --all --check
	tsc --project crates/weir/page
	shellcheck .ci/run packaging/wan/weir-multipath $(filter-out %.txt,$(wildcard scripts/*))
	shellcheck packaging/debian/p* packaging/test/steps packaging/test/*.sh
	@scripts/python-tools
	target/python/bin/ruff check
	target/python/bin/ruff format --check
	target/python/bin/mypy
	nice $(CARGO) clippy $(CHECKED) --all-targets -- -D warnings

rust:
	@command -v $(firstword $(CARGO)) >/dev/null || { \
		echo 'weir: cargo is not on the PATH. Install Rust from https://rustup.rs' >&2; \
		echo 'weir: under sudo, write: sudo env HOME="$$HOME" PATH="$$PATH" make $(MAKECMDGOALS)' >&2; \
		exit 1; }
