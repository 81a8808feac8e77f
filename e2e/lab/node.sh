# A node: systemd in its own namespaces and cgroups, on an overlay of Debian's root folder.

controllers=(cpu cpuacct cpuset memory devices freezer blkio pids systemd unified) # systemd tracks its units in the last

make_node() { # N
  local dir=$LAB_HOME/nodes/$1 unit
  local disk=$dir/disk
  setup
  prepare_disk "$1"
  [[ $KUBEADM == no ]] || add_kubeadm "$disk" "$release"
  echo "node$1" >"$disk/etc/hostname"
  # The host's kernel has cgroup v1, and its disk may be nearly full.
  echo 'KUBELET_EXTRA_ARGS=--fail-cgroupv1=false --eviction-hard=memory.available<100Mi --image-gc-high-threshold=100' >"$disk/etc/default/kubelet"

  # These would change the host's kernel, disks or temporary folders, or look for the internet.
  for unit in systemd-{sysctl,binfmt,pstore,modules-load,remount-fs,udevd,udev-trigger}.service proc-sys-fs-binfmt_misc.{automount,mount} \
    sys-kernel-{config,debug,tracing}.mount systemd-journald-audit.socket systemd-tmpfiles-clean.timer getty.target \
    {apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer e2scrub_reap.service; do
    ln -s /dev/null "$disk/etc/systemd/system/$unit"
  done
  mkdir -p "$disk"/etc/{tmpfiles.d,systemd/journald.conf.d}
  for unit in tmp systemd-tmp x11; do ln -s /dev/null "$disk/etc/tmpfiles.d/$unit.conf"; done
  printf '[Journal]\nReadKMsg=no\nAudit=\n' >"$disk/etc/systemd/journald.conf.d/lab.conf"

  # Layers never change, so nodes share them. The databases do.
  cp -al "$release/containerd-$CONTAINERD" "$dir/containerd"
  (cd "$release/containerd-$CONTAINERD" && cp --remove-destination --parents ./*/*.db "$dir/containerd")
  mkdir "$dir/work" "$dir/root"
  echo "$release/layer:$runtime_layer:$debian" >"$dir/layers"
}

# The host's folders that a node sees: the temporary ones, the lab's, and those around this script and the caller.
shared_folders() {
  local folder top
  printf '%s\n' /tmp /var/tmp "$LAB_HOME"
  for folder in "${here%/e2e/lab}" "$PWD"; do
    top=/$(cut -d/ -f2 <<<"$folder")
    if [[ $top == /home || ! -e $debian$top ]]; then echo "$top"; elif [[ ! -e $debian$folder ]]; then echo "$folder"; fi
  done
}

start_node() { # N
  local n=$1 dir=$LAB_HOME/nodes/$1 c shared
  init_pid "$n" >/dev/null 2>&1 && return
  [[ -f $dir/layers ]] || { rm -rf "$dir" && make_node "$n"; }
  connect_node "$n"
  mapfile -t shared < <(shared_folders | sort -u)
  for c in "${controllers[@]}"; do mkdir -p "/sys/fs/cgroup/$c/lab-$n"; done
  for c in cpus mems; do cat "/sys/fs/cgroup/cpuset/cpuset.$c" >"/sys/fs/cgroup/cpuset/lab-$n/cpuset.$c"; done
  echo 100000 >"/sys/fs/cgroup/cpu/lab-$n/cpu.shares" # other work on the machine should not skew the nodes' timing
  (
    for c in "${controllers[@]}"; do echo $BASHPID >"/sys/fs/cgroup/$c/lab-$n/cgroup.procs"; done
    echo $BASHPID >"$dir/holder"
    exec setsid nsenter --net="/run/netns/lab-$n" unshare --mount --uts --ipc --cgroup --pid --kill-child \
      "$here/boot" "$dir" "${controllers[*]}" "${shared[@]}"
  ) </dev/null >"$dir/boot.log" 2>&1 &
  wait_for 60 "node$n to boot" has_booted "$n" || { cat "$dir/boot.log" >&2; return 1; }
}

runs_systemd() { [[ $(cat "/proc/$(init_pid "$1")/comm") == systemd ]]; } # N

# Until systemd runs, the node's root folder is still the host's.
has_booted() { runs_systemd "$1" && run_in_node "$1" systemctl start multi-user.target; } # N

init_pid() { pgrep -P "$(cat "$LAB_HOME/nodes/$1/holder")"; }

run_in_node() { # N COMMAND...
  local pid c
  pid=$(init_pid "$1")
  for c in "${controllers[@]}"; do echo $BASHPID >"/sys/fs/cgroup/$c/lab-$1/cgroup.procs"; done
  shift
  exec nsenter -t "$pid" -m -u -i -n -p -C --wdns="$PWD" /usr/bin/env -u HTTP_PROXY -u HTTPS_PROXY -u http_proxy -u https_proxy \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$@"
}

root_of() { echo "/proc/$(init_pid "$1")/root"; } # N

install_release() { # N: gives a running node release $K8S's images and programs, as a package upgrade would
  local root
  root=$(root_of "$1")
  setup
  quietly run_in_node "$1" ctr -n k8s.io images import "$release/images.tar"
  install "$release"/bin/{kubelet,kubectl} "$root/usr/bin"
  [[ ! -e $root/usr/bin/kubeadm ]] || install "$release/bin/kubeadm" "$root/usr/bin"
  echo "$K8S" >"$LAB_HOME/nodes/$1/release"
}

install_kubeadm() { # N
  local root
  root=$(root_of "$1")
  [[ -e $root/usr/bin/kubeadm ]] && return
  add_kubeadm "$root" "$LAB_HOME/$(<"$LAB_HOME/nodes/$1/release")"
  run_in_node "$1" systemctl daemon-reload
}

kill_node() { # N: every process dies at once, the disk stays
  local pid c
  if pid=$(init_pid "$1" 2>/dev/null); then
    kill -9 "$pid" 2>/dev/null || true # one that is shutting down may have just ended
    while [[ -e /proc/$pid ]]; do sleep 0.05; done
  fi
  rm -f "$LAB_HOME/nodes/$1/holder"
  for c in "${controllers[@]}"; do
    find "/sys/fs/cgroup/$c/lab-$1" -depth -type d -delete 2>/dev/null || true
  done
}
