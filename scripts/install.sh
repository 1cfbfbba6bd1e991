#!/bin/sh
# Installs gfxup for this user, then runs `gfxup install` with the arguments given here. Needs no root.
#
# It downloads from GFXUP_RELEASE_URL, else from the mirror in --mirror or GFXUP_MIRROR, else from the address below.
# Nothing runs until the last line has arrived whole, so a download that is cut short does nothing.

{
    set -eu
    release_url=''

    fail() {
        printf 'error: %s\n' "$2" >&2
        exit "$1"
    }

    has() {
        command -v "$1" >/dev/null 2>&1
    }

    # usage: fetch NAME; from $base into $scratch
    fetch() {
        case $base in
        https://*) protocols='=https' ;;
        http://*) protocols='=http,https' ;;
        *) protocols='' ;;
        esac
        if [ -z "$protocols" ]; then
            cp -- "${base#file://}/$1" "$scratch/$1"
        elif has curl; then
            curl --proto "$protocols" --fail --silent --show-error --location --retry 3 --connect-timeout 15 \
                --output "$scratch/$1" "$base/$1"
        elif has wget; then
            wget -q -T 30 -O "$scratch/$1" "$base/$1"
        else
            fail 3 'neither curl nor wget is installed; install one and try again'
        fi || fail 3 "could not fetch $1; check the address and the network"
    }

    sha256() {
        if has sha256sum; then
            sha256sum <"$1"
        elif has openssl; then
            openssl dgst -sha256 -r <"$1"
        else
            fail 3 'neither sha256sum nor openssl is installed, so the download cannot be checked'
        fi
    }

    choose_base() {
        mirror=${GFXUP_MIRROR:-} previous=''
        for argument in "$@"; do
            case $previous in --mirror) mirror=$argument ;; esac
            case $argument in --mirror=*) mirror=${argument#--mirror=} ;; esac
            previous=$argument
        done
        [ -z "$mirror" ] || release_url=${mirror%/}/gfxup
        base=${GFXUP_RELEASE_URL:-$release_url}
        base=${base%/}
        [ -n "$base" ] || fail 2 'this script names no release; set GFXUP_MIRROR or GFXUP_RELEASE_URL'
    }

    download() {
        fetch SHA256SUMS
        line=$(tr -d '\r*' <"$scratch/SHA256SUMS" | grep " gfxup-[0-9A-Za-z.+-]*-$(uname -m)-linux\.tar\.gz\$" | head -n 1)
        [ -n "$line" ] || fail 1 "this release has no gfxup for $(uname -m)"
        name=${line##* }
        printf 'downloading %s\n' "$name" >&2
        fetch "$name"
        actual=$(sha256 "$scratch/$name")
        [ "${actual%% *}" = "${line%% *}" ] || fail 1 "$name does not have its published SHA-256; nothing was installed"
        tar -xzf "$scratch/$name" -C "$scratch" -o gfxup
        "$scratch/gfxup" --version >/dev/null </dev/null ||
            fail 3 "gfxup does not start here; it needs glibc 2.28, and $bin must not be mounted noexec"
    }

    main() {
        [ "$(uname -s)" = Linux ] || fail 1 'gfxup runs on Linux only'
        choose_base "$@"
        case ${XDG_DATA_HOME:-} in /*) data=$XDG_DATA_HOME ;; *) data=${HOME:-}/.local/share ;; esac
        bin=${GFXUP_HOME:-$data/gfxup}/bin
        # Beside its final place, since /tmp may be noexec and only a rename is atomic.
        scratch=$(mkdir -p "$bin" && mktemp -d "$bin/.gfxup-download-XXXXXX") ||
            fail 3 "cannot write to $bin; set GFXUP_HOME to a folder of yours"
        trap 'rm -rf "$scratch"' EXIT
        trap 'exit 130' INT TERM HUP
        download
        mv -f "$scratch/gfxup" "$bin/gfxup"
        rm -rf "$scratch"
        printf 'installed %s\n' "$bin/gfxup" >&2
        exec "$bin/gfxup" install "$@" </dev/null
    }

    main "$@"
}
