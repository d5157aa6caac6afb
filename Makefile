# The front doors. Each does its own set-up; Meson does the building, in build/meson.
#
#   make          build/bin and build/lib; PROGRAMS='mine.cc' adds programs for an enclave
#   make demo     a tunnel with strongSwan, through rekeys, a hot-swap and restarts
#   make quick    the unit tests and those marked quick, on miniclick and soft; takes TESTS too
#   make check    all tests; TESTS='-k replay' passes options to pytest
#   make interop-kernel
#                 raw ESP and ESN against Linux's own, under QEMU; takes TESTS too
#   make fuzz     each fuzz target for 5 minutes; TARGETS='esp ids' and SECONDS=60 choose
#   make threads  the threaded and exitless paths under ThreadSanitizer
#   make soak     20 minutes of faults against strongSwan in each mode; MINUTES=2 and MODES=kernel are shorter
#   make lint     clang-format, clang-tidy, ruff, mypy, and the way that includes run
#   make bench    the figures and plots in docs/; PARTS='peers sas' only prints those parts
#   make install  into ./configure's --prefix, under DESTDIR if that is set
#   make deb      a Debian package, in build/
#   make upgrade-test
#                 the package and its upgrades under systemd, in containers; needs root, and takes TESTS too
#   make image    an OCI image for kernel mode, in build/
#   make cluster  as root: the Helm chart in a real Kubernetes cluster, in namespaces; TENANTS=4 is shorter

.PHONY: all setup demo quick check interop-kernel fuzz threads soak lint bench install deb image cluster upgrade-test clean prepare test-programs
.DEFAULT_GOAL := all
.NOTPARALLEL:
.DELETE_ON_ERROR:

# The system's own, not the first on the PATH: an installed copy runs on it, with compiled modules from build/venv.
PYTHON = /usr/bin/python3
venv := build/venv/bin
libraries = -Dmlkem="$$PWD/build/mlkem" $(if $(wildcard build/lwip/version),-Dlwip="$$PWD/build/lwip")
wireguard_go = golang.zx2c4.com/wireguard@v0.0.0-20261024220952-b3bc704ef0ee
sources = $$(git ls-files --cached --others --exclude-standard '*.cc' '*.hh')

# Debian's packages, and those that are only unpacked.
setup:
	@scripts/packages build $(JOBS)
	@$(if $(filter strongswan,$(JOBS)),scripts/unpack-strongswan build/strongswan)
	@$(if $(filter test,$(JOBS)),scripts/unpack-program build/nginx nginx /usr/sbin/nginx)
	@$(if $(filter test,$(JOBS)),scripts/unpack-program build/bird bird2 /usr/sbin/bird)
	@$(if $(filter test,$(JOBS)),scripts/unpack-program build/keepalived keepalived /usr/sbin/keepalived)
	@$(if $(filter test,$(JOBS)),scripts/unpack-suricata build/suricata)
	@$(if $(filter strongswan,$(JOBS)),scripts/unpack-strongswan6 build/strongswan6)
	@scripts/unpack-lwip build/lwip
	@scripts/unpack-mlkem build/mlkem

all: setup
	@./configure --again
	@$(MAKE) --no-print-directory build/configured build/venv/run.installed
	$(if $(filter command line,$(origin PROGRAMS)),@paths="$(if $(PROGRAMS),$$(realpath -e $(PROGRAMS)))" && scripts/quietly meson configure build/meson -Dprograms="$$(echo "$$paths" | paste -sd,)")
	@ninja -C build/meson
	@env -u DESTDIR meson install -C build/meson --no-rebuild --only-changed --quiet
	@$(venv)/python -m compileall -q build/lib/enclavegw/python

demo: JOBS = run strongswan
demo: all
	build/bin/enclavegw demo

# A developer's build of its own, in build/quick, which Meson compiles through ccache.
quick: JOBS = run test strongswan quick
quick: export ENCLAVEGW_TEST_PREFIX = $(CURDIR)/build/quick
quick: setup build/venv/run.installed build/venv/test.installed
	@test -f build/quick/meson/build.ninja || scripts/quietly meson setup build/quick/meson --prefix "$$ENCLAVEGW_TEST_PREFIX" -Ddeveloper=true -Doptimization=1 -Dtests=true $(libraries)
	@ninja -C build/quick/meson all unit-programs
	@env -u DESTDIR meson install -C build/quick/meson --no-rebuild --only-changed --quiet
	@ln -sf ../venv ../strongswan ../strongswan6 ../nginx ../bird ../keepalived ../suricata build/quick
	$(venv)/python -m pytest $(or $(TESTS),-m quick --numprocesses 4 --dist worksteal)

check: JOBS = run test strongswan install deb lintian image
check: test-programs build/venv/test.installed
	@scripts/unpack-program build/promtool prometheus /usr/bin/promtool
	@scripts/unpack-kubernetes build/kubernetes
	$(venv)/python -m pytest --numprocesses 4 --dist worksteal $(TESTS)

interop-kernel: JOBS = run strongswan kernel
interop-kernel: all build/venv/test.installed
	@scripts/unpack-guest build/guest
	$(venv)/python -m pytest test/kernel $(TESTS)

fuzz: JOBS = run test strongswan fuzz
fuzz: test-programs build/venv/test.installed build/venv/fuzz.installed
	@test -f build/fuzz/build.ninja || CC=clang CXX=clang++ scripts/quietly meson setup build/fuzz -Dtests=true $(libraries)
	@ninja -C build/fuzz test/fuzz/fuzz test/fuzz/replay
	@$(venv)/python test/fuzz/main.py $(TARGETS) $(if $(SECONDS),--seconds $(SECONDS))

threads: JOBS = run test
threads: export ENCLAVEGW_TEST_PREFIX = $(CURDIR)/build/threads
threads: export TSAN_OPTIONS = halt_on_error=1
threads: all build/venv/test.installed
	@test -f build/threads/meson/build.ninja || scripts/quietly meson setup build/threads/meson --prefix "$$ENCLAVEGW_TEST_PREFIX" -Dtests=true -Db_sanitize=thread -Dmlkem="$$PWD/build/mlkem"
	@ninja -C build/threads/meson all unit-programs
	@env -u DESTDIR meson install -C build/threads/meson --no-rebuild --only-changed --quiet
	$(venv)/python -m pytest -k 'soft and not fastclick and (Threads or Exitless or HostileRing or HostileSender or HostileChecks or HostileMemory or Scale or exitless)' test/unit test/functional test/functions

soak: JOBS = run test strongswan
soak: test-programs build/venv/test.installed
	@for mode in $(or $(MODES),kernel port); do $(venv)/python test/soak/main.py --mode $$mode $(if $(MINUTES),--minutes $(MINUTES)) || exit; done

lint: JOBS = test lint
lint: test-programs build/venv/lint.installed
	clang-format --dry-run -Werror $(sources)
	$(venv)/ruff check
	$(venv)/ruff format --check
	$(venv)/mypy
	PYTHONPATH=tools:test $(venv)/lint-imports --cache-dir build/import-linter
	$(venv)/python scripts/includes.py
	$(venv)/python scripts/tidy.py build/meson

bench: JOBS = run test strongswan
bench: test-programs build/venv/test.installed build/venv/bench.installed
	@ninja -C build/meson bench-programs
	@! command -v go >/dev/null || GOBIN=$(CURDIR)/build/wireguard go install $(wireguard_go) || echo 'What needs wireguard-go will be skipped.'
	@$(venv)/python test/bench/main.py $(PARTS)

install: JOBS = run strongswan install
install: all
	. build/config.sh && scripts/install "$(DESTDIR)" "$$prefix"

deb: JOBS += install deb
deb: all
	rm -f build/enclavegw_*.deb
	scripts/deb build

upgrade-test: JOBS = run strongswan install deb upgrade
upgrade-test: deb build/venv/test.installed
	@scripts/release-deb 72bf27f build/releases/72bf27f
	$(venv)/python -m pytest test/upgrade -rP $(TESTS)

image: JOBS += image
image: all
	/usr/bin/python3 -B scripts/image.py build build/enclavegw-image.tar

cluster: JOBS = run test strongswan image
cluster: image build/venv/test.installed
	@scripts/unpack-kubernetes build/kubernetes cluster
	@$(venv)/python test/cluster/main.py $(if $(TENANTS),--tenants $(TENANTS)) $(if $(BATCH),--batch $(BATCH))

clean:
	rm -rf build

# All that demo, check and lint need, so that they can then run side by side.
prepare: JOBS = run test strongswan install deb lintian image lint
prepare: test-programs build/venv/test.installed build/venv/lint.installed

test-programs: all
	@meson configure build/meson -Dtests=true >/dev/null
	@ninja -C build/meson test-programs

build/configured: build/config.sh build/mlkem/unpacked $(wildcard build/lwip/version)
	rm -rf build/meson build/bin build/lib build/share
	. build/config.sh && scripts/quietly meson setup build/meson --prefix "$$PWD/build" -Dclick="$$click" -Dsgx_sdk="$$sdk" -Dsgx_ssl="$$ssl" $(libraries)
	@touch $@

$(venv)/python:
	$(PYTHON) -m venv build/venv

build/venv/%.installed: requirements/%.txt | $(venv)/python
	$(venv)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
