package clustertest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"
)

const (
	// These lie below the ports that kernels hand to outgoing connections, and
	// below Kubernetes' node ports.
	firstPort, portCount = 15000, 15000
	reservation          = 15 * time.Minute
)

// FreePorts returns n different TCP ports that nothing listens on, in either
// IP family. For 15 minutes, or until this process ends, no other call returns
// them, in this process or any other on the machine.
func FreePorts(n int) ([]uint16, error) {
	var ports []uint16
	last := errors.New("every port is taken")
	for _, offset := range rand.Perm(portCount) {
		if len(ports) >= n {
			return ports, nil
		}
		if err := reserve(firstPort + offset); err != nil {
			last = err
			continue
		}
		ports = append(ports, uint16(firstPort+offset))
	}
	return nil, fmt.Errorf("found %d of %d free ports: %w", len(ports), n, last)
}

// reserve holds the UDP port of the same number, as a lock that works across
// users, leaves TCP free and dies with its process.
func reserve(port int) error {
	lock, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return err
	}
	probe, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	time.AfterFunc(reservation, func() { _ = lock.Close() })
	return probe.Close()
}
