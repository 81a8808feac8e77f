# What is on a new machine's disk, be it a node or a virtual machine.

prepare_disk() { # N: fills the folder that is laid over Debian
  local n=$1 dir=$LAB_HOME/nodes/$1
  local disk=$dir/disk
  mkdir -p "$disk"/{etc/{ssh,containerd,cni/net.d,default,systemd/system/multi-user.target.wants},root/.ssh}
  echo "$K8S" >"$dir/release"

  printf '127.0.0.1 localhost\n::1 localhost\n198.18.0.%s node%s\n' "$n" "$n" >"$disk/etc/hosts"
  echo 'nameserver 198.18.0.254' >"$disk/etc/resolv.conf"
  ssh-keygen -q -t ed25519 -N '' -C "node$n" -f "$disk/etc/ssh/ssh_host_ed25519_key"
  echo "198.18.0.$n,fd00:18::$n $(<"$disk/etc/ssh/ssh_host_ed25519_key.pub")" >"$dir/known_hosts"
  install -m 0600 "$LAB_HOME/ssh/id_ed25519.pub" "$disk/root/.ssh/authorized_keys"

  configure_containerd "$disk" "$release"
  configure_pod_network "$disk" "$n"
  install -D -m 0644 "$here/files/kubelet.service" "$disk/usr/lib/systemd/system/kubelet.service"
}

configure_containerd() { # ROOT RELEASE
  sed "s|PAUSE_IMAGE|$(grep /pause: "$2/images.txt")|" "$here/files/containerd.toml" >"$1/etc/containerd/config.toml"
}

configure_pod_network() { # ROOT N
  local v4="[{\"subnet\": \"10.244.$2.0/24\"}]" v6="[{\"subnet\": \"fd00:244:0:$2::/64\"}]" ranges
  case ${POD_FAMILIES:-4} in 4) ranges=$v4 ;; 6) ranges=$v6 ;; *) ranges=$v4,$v6 ;; esac
  cat >"$1/etc/cni/net.d/10-lab.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "ipMasq": true, "ipam": {"type": "host-local", "dataDir": "/run/cni", "ranges": [$ranges]}}]}
JSON
}

add_kubeadm() { # ROOT RELEASE: kubeadm's package, with the kubelet enabled as its guide asks
  install -D "$2/bin/kubeadm" "$1/usr/bin/kubeadm"
  install -D -m 0644 "$here/files/10-kubeadm.conf" "$1/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
  ln -sf /lib/systemd/system/kubelet.service "$1/etc/systemd/system/multi-user.target.wants/"
}
