package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// resolveTimeout keeps a dead DNS server from holding up a mere warning.
const resolveTimeout = time.Second

// Root fails unless the installer acts as root.
func Root(m Machine) Check {
	return Check{"IsPrivilegedUser", func(context.Context) error {
		if uid := m.EUID(); uid != 0 {
			return fmt.Errorf("running as user %d; run as root", uid)
		}
		return nil
	}}
}

// Program fails unless a program is on the search path.
func Program(m Machine, program string) Check {
	return Check{"FileExisting-" + program, func(context.Context) error {
		if _, err := m.LookPath(program); err != nil {
			return fmt.Errorf("the node needs %s; install it: %w", program, err)
		}
		return nil
	}}
}

// Service warns unless systemd starts a service at boot.
func Service(m Machine, service string) Check {
	return Check{"Service-" + service, func(ctx context.Context) error {
		output, err := m.Run(ctx, "systemctl", "is-enabled", service)
		if err == nil {
			return nil
		}
		return Warn(fmt.Errorf("%s will not start at boot (%s); run \"systemctl enable %s\"",
			service, cmp.Or(strings.TrimSpace(string(output)), err.Error()), service))
	}}
}

// Firewalld warns if firewalld is running, naming the ports that other nodes need.
func Firewalld(m Machine, ports ...uint16) Check {
	return Check{"Firewalld", func(ctx context.Context) error {
		if _, err := m.Run(ctx, "systemctl", "is-active", "firewalld"); err == nil {
			return Warn(fmt.Errorf("firewalld is running; see that it lets other nodes reach the TCP ports %v", ports))
		}
		return nil
	}}
}

// Port fails if a TCP port is taken on any of the node's addresses.
func Port(m Machine, port uint16) Check {
	return Check{fmt.Sprintf("Port-%d", port), func(ctx context.Context) error {
		listener, err := m.Listen(ctx, "tcp", fmt.Sprintf(":%d", port))
		if err != nil {
			return fmt.Errorf("port %d is not free; stop what holds it (\"ss -ltnp sport = :%d\" names it): %w", port, port, err)
		}
		return listener.Close()
	}}
}

// FileAvailable fails if a file exists.
func FileAvailable(m Machine, file string) Check {
	return Check{nameFor("FileAvailable", file), func(ctx context.Context) error {
		switch _, err := m.Files.Read(ctx, file); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		}
		return fmt.Errorf("%s already exists; reset the node, or move the file away", file)
	}}
}

// FileExisting fails unless a file can be read.
func FileExisting(m Machine, file string) Check {
	return Check{nameFor("FileExisting", file), func(ctx context.Context) error {
		if _, err := m.Files.Read(ctx, file); err != nil {
			return fmt.Errorf("the node needs %s; put it in place: %w", file, err)
		}
		return nil
	}}
}

// DirAvailable fails if a folder holds anything. A disk mounted there may
// bring its lost+found.
func DirAvailable(m Machine, dir string) Check {
	return Check{nameFor("DirAvailable", dir), func(ctx context.Context) error {
		names, err := m.Files.List(ctx, dir)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(names, func(name string) bool { return name != "lost+found/" }); i >= 0 {
			return fmt.Errorf("%s is not empty (it holds %s); reset the node, or move the content away", dir, names[i])
		}
		return nil
	}}
}

func nameFor(kind, file string) string {
	return kind + "-" + strings.ReplaceAll(path.Clean(file), "/", "-")
}

// Hostname fails on a name that no Node can have, and warns of one that does
// not resolve. An empty name means the machine's own, in lower case.
func Hostname(m Machine, nodeName string) Check {
	return Check{"Hostname", func(ctx context.Context) error {
		name := nodeName
		if name == "" {
			var err error
			if name, err = m.Hostname(); err != nil {
				return fmt.Errorf("read the host name: %w", err)
			}
		}
		name = strings.ToLower(strings.TrimSpace(name))
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("%q cannot name a Node, which takes at most 253 letters, digits, hyphens and dots; set another node name", name)
		}
		if len(name) > validation.LabelValueMaxLength {
			return Warn(fmt.Errorf("%q is longer than the 63 characters of the kubernetes.io/hostname label; set a shorter node name", name))
		}
		ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
		defer cancel()
		if _, err := m.Resolve(ctx, name); err != nil {
			return Warn(fmt.Errorf("%s does not resolve; add it to DNS or /etc/hosts: %w", name, err))
		}
		return nil
	}}
}

// CPUs fails on a machine with fewer processors than given.
func CPUs(m Machine, least int) Check {
	return Check{"NumCPU", func(ctx context.Context) error {
		rows, err := readTable(ctx, m, "/proc/stat")
		count := 0
		for _, row := range rows {
			if row[0] != "cpu" && strings.HasPrefix(row[0], "cpu") {
				count++
			}
		}
		if err == nil && count < least {
			return fmt.Errorf("a control plane needs %d processors, and this machine has %d", least, count)
		}
		return Warn(err)
	}}
}

// Memory fails on a machine with fewer MiB of memory than given.
func Memory(m Machine, leastMiB int) Check {
	return Check{"Mem", func(ctx context.Context) error {
		rows, err := readTable(ctx, m, "/proc/meminfo")
		for _, row := range rows {
			if row[0] == "MemTotal:" && len(row) > 1 {
				if kib, err := strconv.Atoi(row[1]); err == nil && kib/1024 < leastMiB {
					return fmt.Errorf("a control plane needs %d MiB of memory, and this machine has %d", leastMiB, kib/1024)
				}
			}
		}
		return Warn(err)
	}}
}

// readTable returns the words of each line of a file that has any.
func readTable(ctx context.Context, m Machine, file string) ([][]string, error) {
	data, err := m.Files.Read(ctx, file)
	var rows [][]string
	for line := range strings.Lines(string(data)) {
		if words := strings.Fields(line); len(words) > 0 {
			rows = append(rows, words)
		}
	}
	return rows, err
}
