#!/usr/bin/env bash
# Where no registry can be reached: makes a stand-in for the Dockerfile's base image from Debian's packages.
# It needs root, Buildah and debootstrap.
set -euo pipefail
base=$(sed -n 's/^FROM \([^ ]*\) AS build$/\1/p' "$(dirname "$0")/../Dockerfile")
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
debootstrap --variant=minbase --include=python3-venv,python-is-python3 "${base##*-}" "$root"
rm -rf "$root"/var/cache/apt/* "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,man,locale}
# pip then trusts the same package index as this machine does.
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
buildah config --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
buildah commit "$container" "$base"
