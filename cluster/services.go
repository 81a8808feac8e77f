package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/kubeboot/kubeboot/balancer"
	"github.com/kubeboot/kubeboot/internal/systemd"
	"github.com/kubeboot/kubeboot/kubeadmconfig"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/store"
)

// Service has systemd run a program of yours on a node. [InstallServices] puts
// it in place. For a machine's image, write the files and enable the unit yourself.
type Service struct {
	// Unit is the one to enable and start, such as "kubeboot-renew.timer".
	Unit string
	// Files are the unit files, under their absolute paths.
	Files []store.File
}

// BalancerService keeps the node's balancer running, from before the kubelet
// starts. command is the absolute path of a program of yours that calls
// [balancer.Start], and its arguments.
func BalancerService(command ...string) (Service, error) {
	line, err := systemd.CommandLine(command...)
	if err != nil {
		return Service{}, err
	}
	return Service{Unit: balancer.Service + ".service", Files: []store.File{unitFile(balancer.Service+".service", `[Unit]
Description=Balancer between this node and the Kubernetes API servers
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=`+line+`
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
`)}}, nil
}

// RenewalService renews the node's certificates when they are due. It runs once
// a day, at a time that differs from machine to machine. command is the absolute
// path of a program of yours that runs rotate.Renew with Due set, and its arguments.
func RenewalService(command ...string) (Service, error) {
	line, err := systemd.CommandLine(command...)
	if err != nil {
		return Service{}, err
	}
	const name = "kubeboot-renew"
	return Service{Unit: name + ".timer", Files: []store.File{unitFile(name+".service", `[Unit]
Description=Renewal of this node's Kubernetes certificates
After=kubelet.service
ConditionPathExists=`+kubelet.ConfigPath+`

[Service]
Type=oneshot
ExecStart=`+line+`
`), unitFile(name+".timer", `[Unit]
Description=Daily renewal of this node's Kubernetes certificates

[Timer]
OnCalendar=daily
RandomizedDelaySec=23h
FixedRandomDelay=true
Persistent=true

[Install]
WantedBy=timers.target
`)}}, nil
}

func unitFile(name, text string) store.File {
	return store.File{Name: path.Join(systemd.AdminDir, name), Data: []byte("# Written by kubeboot.\n" + text), Mode: store.Public}
}

// InstallServices returns the plan that writes, enables and starts services.
// One that runs is restarted only if its files change. The machine need not
// have joined yet, and a reset leaves the services in place.
func InstallServices(host Host, services ...Service) Plan {
	examine := func(ctx context.Context, n *Node) error {
		n.note("the node runs systemd")
		if _, can := host.Services.(enabler); !can {
			return errors.New("these services are systemd units, and Host.Services cannot enable one")
		}
		_, err := n.Host.Services.Active(ctx, kubelet.Service)
		return err
	}
	plan := Plan{flow: flow{name: "install", examine: examine}, config: &kubeadmconfig.Config{}, host: host}
	for _, service := range services {
		plan = plan.Add(Step{Name: "service/" + service.Unit, Run: service.install})
	}
	return plan
}

func (s Service) install(ctx context.Context, n *Node) error {
	pending, err := store.PutAll(ctx, store.NewOverlay(n.Host.Files), s.Files...)
	if err != nil {
		return err
	}
	// Stopped first, a service cannot keep its old command through an interrupted run.
	if len(pending.Changed()) > 0 {
		if err := n.Host.Services.Stop(ctx, s.Unit); err != nil {
			return err
		}
	}
	if err := n.did(store.PutAll(ctx, n.Host.Files, s.Files...)); err != nil {
		return err
	}
	if err := n.enableService(ctx, s.Unit); err != nil {
		return err
	}
	n.note("enabled and started")
	return n.Host.Services.Start(ctx, s.Unit)
}

// enabler is the part of [kubelet.Systemd] that other service managers may lack.
type enabler interface {
	Enable(ctx context.Context, name string) error
}

// enableService has a service start at boot, or warns that it will not.
func (n *Node) enableService(ctx context.Context, name string) error {
	enabled, err := n.Host.Services.Enabled(ctx, name)
	if enabled {
		return nil
	}
	services, can := n.plan.host.Services.(enabler)
	if !can {
		n.Warn("%v", errors.Join(fmt.Errorf("%s will not start at boot, and Host.Services cannot enable it", name), err))
		return nil
	}
	return n.Do(ctx, "enable "+name, func(ctx context.Context) error { return services.Enable(ctx, name) })
}
