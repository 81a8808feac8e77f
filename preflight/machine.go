package preflight

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/store"
)

// Machine is how a node is looked at. Every field but Dial must be set: start
// from [Local] and replace what differs. All must be safe for concurrent use.
type Machine struct {
	// Files is the node's root folder, /proc and /sys included.
	Files store.Store
	// Tail returns at most the last size bytes of a file, such as a log.
	Tail func(ctx context.Context, file string, size int64) ([]byte, error)
	// EUID returns the user that the installer acts as.
	EUID func() int
	// Hostname returns the kernel's host name.
	Hostname func() (string, error)
	// Getenv reads the installer's environment. Only proxy variables are asked for.
	Getenv func(name string) string
	// LookPath finds a program, as [exec.LookPath] does.
	LookPath func(program string) (string, error)
	// Run runs a program and returns both its outputs, also when it fails.
	Run func(ctx context.Context, program string, args ...string) ([]byte, error)
	// Listen opens a port, as [net.ListenConfig.Listen] does.
	Listen func(ctx context.Context, network, address string) (net.Listener, error)
	// Resolve looks up a host name as the node would.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	// Dial opens connections from the node. Nil dials directly.
	Dial endpoint.Dialer
}

// Local returns the machine that this program runs on.
func Local() Machine {
	return Machine{
		Files:    store.Dir("/"),
		Tail:     tail,
		EUID:     os.Geteuid,
		Hostname: os.Hostname,
		Getenv:   os.Getenv,
		LookPath: exec.LookPath,
		Run: func(ctx context.Context, program string, args ...string) ([]byte, error) {
			command := exec.CommandContext(ctx, program, args...)
			command.WaitDelay = 500 * time.Millisecond // a child may hold the output open
			return command.CombinedOutput()
		},
		Listen: new(net.ListenConfig).Listen,
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
	}
}

func tail(ctx context.Context, name string, size int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-size), size))
}

// Process is a program that is running on a machine.
type Process struct {
	PID  string
	Args []string
}

// Find returns the first running process of a program, and false if there is
// none or the machine has no /proc.
func (m Machine) Find(ctx context.Context, program string) (Process, bool) {
	entries, _ := m.Files.List(ctx, "/proc")
	for _, entry := range entries {
		pid := strings.TrimSuffix(entry, "/")
		if strings.Trim(pid, "0123456789") != "" {
			continue
		}
		line, _ := m.Files.Read(ctx, path.Join("/proc", pid, "cmdline"))
		args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		// Asking a program for its version, as a check here does, is not running it.
		if path.Base(args[0]) == program && !slices.Contains(args, "--version") {
			return Process{pid, args}, true
		}
	}
	return Process{}, false
}

// Flag returns the value of the last --name=value or --name value, or "".
func (p Process) Flag(name string) string {
	value := ""
	for i, arg := range p.Args {
		if rest, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = rest
		} else if arg == "--"+name && i+1 < len(p.Args) {
			value = p.Args[i+1]
		}
	}
	return value
}
