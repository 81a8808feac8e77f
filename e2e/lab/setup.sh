# What the lab makes once and keeps in LAB_HOME: Debian's root folder, the programs and the images.

layout=3 # raise it when the images change, and releases that are set up get packed again
containerd_version=v2.3.7
coredns_version=v1.14.7
debian=$LAB_HOME/debian-$layout
debian_packages=systemd,systemd-sysv,dbus,udev,kmod,procps,curl,sudo,openssh-server,busybox-static
debian_packages+=,iproute2,iptables,nftables,conntrack,containerd,runc,containernetworking-plugins
# Laid over Debian, whose package brings containerd 1.6 and the unit that both use.
runtime_layer=$LAB_HOME/containerd-$CONTAINERD

check() { # says all that this machine lacks
  local lacks=()
  [[ $(uname -sm) == "Linux x86_64" ]] || lacks+=("Linux on x86-64")
  ((EUID == 0)) || lacks+=("root")
  [[ -e /etc/debian_version ]] || lacks+=("Debian, from whose packages the nodes are made")
  [[ -d /sys/fs/cgroup/cpuset && -d /sys/fs/cgroup/unified ]] || lacks+=("cgroup v1 (boot with systemd.unified_cgroup_hierarchy=0)")
  command -v go >/dev/null || lacks+=("go on PATH")
  ((${#lacks[@]})) || return 0
  echo "This machine cannot run the lab. It lacks:" >&2
  printf '  - %s\n' "${lacks[@]}" >&2
  return 1
}

setup() {
  need ip:iproute2 pgrep:procps mmdebstrap:mmdebstrap ssh:openssh-client
  once "$LAB_HOME/ssh" make_ssh_key
  once "$debian" make_debian "$debian_packages"
  once "$runtime_layer" make_runtime_layer
  [[ ! -d $release || -f $release/layout-$layout ]] || rm -rf "$release"
  once "$release" make_release
  once "$release/containerd-$CONTAINERD" import_images
}

need() { # PROGRAM:PACKAGE...
  local pair missing=()
  for pair; do command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
  ((${#missing[@]})) || return 0
  quietly apt-get update
  DEBIAN_FRONTEND=noninteractive quietly apt-get install -y --no-install-recommends "${missing[@]}"
}

quietly() { # COMMAND...: shows its output only if it fails
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2; return 1; }
}

# The folder gets its name last, so one that was cut short is never used.
once() { # FOLDER FUNCTION [ARGUMENT...]: calls the function with a new folder as its first argument
  [[ -d $1 ]] && return
  mkdir -p "${1%/*}"
  (
    flock 9
    [[ -d $1 ]] && exit
    echo "lab: making $1" >&2
    rm -rf --one-file-system "$1.new"
    mkdir "$1.new"
    "$2" "$1.new" "${@:3}" 9>&-
    mv "$1.new" "$1"
  ) 9>"$1.lock"
}

make_ssh_key() { ssh-keygen -q -t ed25519 -N '' -C lab -f "$1/id_ed25519"; }

make_debian() { # FOLDER PACKAGES
  local sources=/etc/apt/sources.list.d/debian.sources
  [[ -f $sources ]] || sources=/etc/apt/sources.list
  # shellcheck source=/dev/null
  quietly unshare --mount mmdebstrap --mode=root --variant=minbase --include="$2" "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$1" "$sources"
  rm "$1"/etc/ssh/ssh_host_*
  : >"$1/etc/machine-id" # each node makes its own
}

build() { # FOLDER VERSION PACKAGE...
  local packages=("${@:3}") work
  work=$(mktemp -d)
  quietly go -C "$work" mod init lab
  quietly go -C "$work" get -tool "${packages[@]/%/@$2}"
  CGO_ENABLED=0 GOGC=400 go -C "$work" build -tags no_btrfs,no_devmapper,no_zfs -gcflags=all=-dwarf=false -ldflags='-s -w' -o "$1/" tool
  rm -rf "$work"
}

make_runtime_layer() { # FOLDER
  case $CONTAINERD in
    1) ;;
    2) build "$1/usr/bin" $containerd_version github.com/containerd/containerd/v2/cmd/{containerd,ctr,containerd-shim-runc-v2} ;;
    *) echo "CONTAINERD is 1 or 2, not $CONTAINERD" >&2 && return 1 ;;
  esac
}

make_release() { # FOLDER
  local etcd
  go -C "$here" run ./pack programs "$K8S" "$1/bin"
  etcd=v$("$1/bin/etcd" --version | sed -n 's/^etcd Version: //p')
  once "$LAB_HOME/etcd-tools-$etcd" build "$etcd" go.etcd.io/etcd/{etcdctl,etcdutl}/v3
  once "$LAB_HOME/coredns-programs-$coredns_version" build $coredns_version github.com/coredns/coredns
  ln "$LAB_HOME/etcd-tools-$etcd"/* "$LAB_HOME/coredns-programs-$coredns_version/coredns" "$1/bin"
  CGO_ENABLED=0 go -C "$here" build -ldflags='-s -w' -o "$1/bin/" ./pause
  "$1/bin/kubeadm" config images list --kubernetes-version "v$K8S" >"$1/images.txt"
  go -C "$here" run ./pack images "$1" "$debian"
  mkdir -p "$1/layer/usr/bin"
  ln "$1"/bin/{kubelet,kubectl} "$1/layer/usr/bin"
  touch "$1/layout-$layout"
}

# Nodes start from a copy of this folder, since an import takes longer than a boot.
import_images() { # FOLDER
  # shellcheck disable=SC2016 # the inner shell expands them
  PATH=$runtime_layer/usr/bin:$debian/usr/bin:$PATH quietly unshare --mount --net --pid --fork --mount-proc "$BASH" -ec '
    mount -t tmpfs run /run
    echo "version = 2
      disabled_plugins = [\"io.containerd.internal.v1.opt\", \"io.containerd.grpc.v1.cri\"]" >/run/containerd.toml
    containerd --config /run/containerd.toml --root "$1" &
    until [[ -S /run/containerd/containerd.sock ]]; do kill -0 $!; sleep 0.05; done
    ctr -n k8s.io images import "$2"
    kill $! && wait' import "$1" "$release/images.tar"
}
