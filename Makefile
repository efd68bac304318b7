PYTHON ?= python3
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# What the tests run against. On a system without apt, install their equivalents; a test skips without its own.
TEST_PACKAGES := chromium chromium-driver ffmpeg libasound2-plugins libportaudio2 mosquitto openssl pulseaudio \
	pulseaudio-utils systemd

# Installs the Debian packages $(1), or those of them that are missing.
define apt
	@if command -v apt-get >/dev/null; then \
		missing=$$(for name in $(1); do dpkg-query -Wf '$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done); \
		if [ -n "$$missing" ]; then echo "installing" $$missing; $(SUDO) apt-get update -qq && \
			$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing >/dev/null; fi; \
	fi
endef

.PHONY: demo test lint tools

demo: .venv/.plain
	.venv/bin/sedstream listen --demo
	@printf '\nThat scene was synthetic. To listen to your microphone:\n\n    .venv/bin/sedstream listen\n\n'

test: .venv/.dev tools
	PATH="$(CURDIR)/.venv/tools/bin:$$PATH" .venv/bin/pytest

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y python3-venv; }
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | .venv/bin/pip
	-$(call apt,libportaudio2)
	.venv/bin/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# mediamtx, the RTSP server, is not in Debian; it comes from conda-forge where micromamba is at hand.
tools:
	$(call apt,$(TEST_PACKAGES) $(if $(shell command -v npm),,npm))
	@command -v mediamtx >/dev/null || [ -x .venv/tools/bin/mediamtx ] || ! command -v micromamba >/dev/null || \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/tools" --channel conda-forge mediamtx
	@[ -d examples/node_modules ] || ! command -v npm >/dev/null || npm install --silent --no-package-lock --prefix examples
