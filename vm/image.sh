#!/usr/bin/env bash
# Makes a Debian disk image, its kernel and an ssh key in the directory $1. Run it in mount and pid namespaces of its own.
set -euo pipefail
image=$1 root=$1/root
rm -rf "$image"
mkdir -p "$image"

# The release is this machine's own, since the package needs its glibc or a later one.
# shellcheck source=/dev/null
release=$(source /etc/os-release && [[ $ID == debian ]] && echo "$VERSION_CODENAME") || release=stable
debootstrap --variant=minbase "$release" "$root" ${MW_VM_MIRROR:+"$MW_VM_MIRROR"} >"$image/build.log"
mount -t proc proc "$root/proc"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
    bubblewrap dbus-user-session kmod libpam-systemd linux-image-cloud-amd64 netbase nfs-kernel-server openssh-server procps \
    polkitd systemd-oomd systemd-sysv udev \
    curl git postgresql python3-psycopg python3-starlette python3-uvicorn \
    apparmor busybox-static docker-compose docker.io make podman podman-compose slirp4netns uidmap >>"$image/build.log" 2>&1
chroot "$root" apt-get clean
rm "$root/usr/sbin/policy-rc.d"

# The example's Vite needs a later Node.js than Debian's, and the machine cannot download anything.
install "$(node --print process.execPath)" "$root/usr/local/bin/node"
install -Dm 644 -t "$root/opt/web" examples/shop/web/package.json
npm install --prefix "$root/opt/web" --no-package-lock --no-audit --no-fund >>"$image/build.log"

ssh-keygen -qt ed25519 -N '' -f "$image/key"
install -Dm 644 "$image/key.pub" "$root/etc/ssh/test_key"
echo 'AuthorizedKeysFile /etc/ssh/test_key' >"$root/etc/ssh/sshd_config.d/test.conf"
chroot "$root" useradd --create-home --shell /bin/bash --groups docker user
chroot "$root" useradd --home-dir /net/roamer --shell /bin/bash roamer
printf '[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\nLinkLocalAddressing=no\n' >"$root/etc/systemd/network/wired.network"
echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
echo vm >"$root/etc/hostname"
chroot "$root" systemctl --quiet enable systemd-networkd
chroot "$root" systemctl --quiet disable nfs-server nfs-client.target nfs-blkmap rpcbind rpcbind.socket systemd-networkd-wait-online \
    systemd-oomd{,.socket} containerd docker{,.socket} postgresql podman{,.socket,-auto-update,-auto-update.timer,-restart}
umount "$root/proc"

cp "$root"/boot/vmlinuz-* "$image/kernel"
cp "$root"/boot/initrd.img-* "$image/initrd"
mkfs.ext4 -qd "$root" "$image/disk.img" 3G
rm -rf "$root"
