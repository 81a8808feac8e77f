# The bridge that all nodes share. It has no route to anywhere else.

network() {
  [[ -e /run/netns/lab-net ]] && return
  ip netns add lab-net
  ip -n lab-net link set lo up
  ip -n lab-net link add br0 type bridge
  ip -n lab-net addr add 198.18.0.254/24 dev br0
  ip -n lab-net addr add fd00:18::fe/64 dev br0 nodad
  ip -n lab-net link set br0 up
  # Forwarding with no route out answers "unreachable" at once, where dropping would stall each dial.
  ip netns exec lab-net sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
}

plug_in() { # N: puts portN on the bridge, and routes the node's pod addresses to it
  ip -n lab-net link set "port$1" master br0 up
  ip -n lab-net route replace "10.244.$1.0/24" via "198.18.0.$1"
  ip -n lab-net -6 route replace "fd00:244:0:$1::/64" via "fd00:18::$1"
}

connect_node() { # N
  local n=$1
  [[ -e /run/netns/lab-$n ]] && return
  network
  ip netns add "lab-$n"
  ip -n lab-net link add "port$n" type veth peer name eth0 netns "lab-$n"
  plug_in "$n"
  ip -n "lab-$n" link set lo up
  ip -n "lab-$n" addr add "198.18.0.$n/24" dev eth0
  ip -n "lab-$n" addr add "fd00:18::$n/64" dev eth0 nodad
  ip -n "lab-$n" link set eth0 up
  ip -n "lab-$n" route add default via 198.18.0.254
  ip -n "lab-$n" -6 route add default via fd00:18::fe
}

connect_vm() { # N
  network
  ip -n lab-net link show "port$1" >/dev/null 2>&1 && return
  ip -n lab-net tuntap add "port$1" mode tap
  plug_in "$1"
}

disconnect() { # N
  ip -n lab-net link del "port$1" 2>/dev/null || true
  ip netns del "lab-$1" 2>/dev/null || true
}

run_over_ssh() { # N COMMAND...
  exec ip netns exec lab-net ssh -F none -i "$LAB_HOME/ssh/id_ed25519" -o IdentitiesOnly=yes -o BatchMode=yes \
    -o UserKnownHostsFile="$LAB_HOME/nodes/$1/known_hosts" -o StrictHostKeyChecking=yes \
    -o ConnectTimeout=30 -o ServerAliveInterval=10 -o ServerAliveCountMax=6 "root@198.18.0.$1" "$(printf '%q ' "${@:2}")"
}
