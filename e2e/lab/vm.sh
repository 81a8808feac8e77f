# A whole machine, emulated: its own kernel and page cache, cgroup v2, a real disk and cloud-init.

vm_debian=$LAB_HOME/debian-vm-$layout

make_vm() { # N USER_DATA [PROGRAM...]: the programs go into /usr/local/bin
  local n=$1 dir=$LAB_HOME/nodes/$1 program
  local disk=$dir/disk
  [[ ! -e $dir ]] || { echo "node$n exists: take it down first" >&2; return 1; }
  setup
  need qemu-system-x86_64:qemu-system-x86 genisoimage:genisoimage mkfs.ext4:e2fsprogs
  once "$vm_debian" make_debian "$debian_packages,linux-image-cloud-amd64,cloud-init"

  prepare_disk "$n"
  for program in "${@:3}"; do install -D "$program" "$disk/usr/local/bin/${program##*/}"; done
  mkdir -p "$disk"/{var/lib,etc/{cloud/cloud.cfg.d,systemd/network,sysctl.d,modules-load.d}} "$dir/root"
  cp -al "$release/containerd-$CONTAINERD" "$disk/var/lib/containerd"
  echo net.ipv4.ip_forward=1 >"$disk/etc/sysctl.d/kubernetes.conf"
  echo br_netfilter >"$disk/etc/modules-load.d/kubernetes.conf" # Services between pods on one bridge
  printf '[Match]\nName=eth0\n[Network]\nAddress=198.18.0.%s/24\nGateway=198.18.0.254\n' "$n" >"$disk/etc/systemd/network/eth0.network"
  ln -s /lib/systemd/system/systemd-networkd.service "$disk/etc/systemd/system/multi-user.target.wants/"
  cp "$here/files/cloud-init.yaml" "$disk/etc/cloud/cloud.cfg.d/99-lab.cfg"
  # shellcheck disable=SC2016 # the inner shell expands them
  quietly unshare --mount sh -c 'mount -t overlay -o "lowerdir=$1" overlay "$2/root" && mkfs.ext4 -E lazy_itable_init=0 -d "$2/root" "$2/disk.img" 8G' \
    pack "$disk:$release/layer:$runtime_layer:$vm_debian" "$dir"
  rm -rf "$disk"

  printf 'instance-id: node%s\nlocal-hostname: node%s\n' "$n" "$n" >"$dir/meta-data"
  cp "$2" "$dir/user-data"
  quietly genisoimage -o "$dir/seed.iso" -volid cidata -rock "$dir"/{meta-data,user-data}
}

start_vm() { # N
  local n=$1 dir=$LAB_HOME/nodes/$1
  connect_vm "$n"
  setsid ip netns exec lab-net qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 4096 \
    -display none -serial stdio -no-reboot -device virtio-rng-pci \
    -drive "file=$dir/disk.img,format=raw,if=virtio" -drive "file=$dir/seed.iso,format=raw,if=virtio,readonly=on" \
    -nic "tap,ifname=port$n,script=no,downscript=no,model=virtio-net-pci" \
    -kernel "$vm_debian"/boot/vmlinuz-* -initrd "$vm_debian"/boot/initrd.img-* \
    -append 'console=ttyS0 root=/dev/vda rw net.ifnames=0 mitigations=off' </dev/null >>"$dir/boot.log" 2>&1 &
  echo $! >"$dir/holder"
  wait_for 180 "node$n to boot" run_over_ssh "$n" true || { tail -n 50 "$dir/boot.log" >&2; return 1; }
}

kill_vm() { # N: what the guest has not written to its disk is lost
  local pid
  pid=$(cat "$LAB_HOME/nodes/$1/holder" 2>/dev/null) || return 0
  # The number may be from before the host's own reboot.
  if grep -qsF "$LAB_HOME/nodes/$1/disk.img" "/proc/$pid/cmdline"; then
    kill -9 "$pid"
    wait_for 60 "node$1 to end" has_ended "$pid"
  fi
  rm "$LAB_HOME/nodes/$1/holder"
}
