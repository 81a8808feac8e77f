// Controlplane boots a real Kubernetes control plane from kubeboot's packages,
// as local processes, and joins a node to it. It needs no root, and installs
// the programs into the user's cache on its first run. Where it cannot download
// a release it builds it, which takes about 7 minutes on two cores.
//
// Usage:
//
//	controlplane [--keep] [--ipv6] [--dry-run] [--programs DIR] [--kubernetes-version VERSION]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
)

func main() {
	var opts clustertest.Options
	keep := flag.Bool("keep", false, "stay up until interrupted, and print a kubeconfig path for kubectl")
	ipv6 := flag.Bool("ipv6", false, "run on ::1 instead of 127.0.0.1")
	dryRun := flag.Bool("dry-run", false, "print the plan; needs no programs and no network")
	flag.StringVar(&opts.ProgramsDir, "programs", "", "take etcd and the Kubernetes programs from this `folder`, and install nothing")
	flag.TextVar(&opts.Version, "kubernetes-version", release.MustParse(clustertest.DefaultVersion), "the Kubernetes `release` to run")
	flag.Parse()
	if *ipv6 {
		opts.Address = netip.IPv6Loopback()
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; see --help", flag.Arg(0))
	case *dryRun && *keep:
		err = errors.New("--dry-run starts nothing for --keep to keep")
	case *dryRun:
		err = printPlan(ctx, opts)
	default:
		err = boot(ctx, opts, *keep)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(1)
	}
}

// step is one line of output. It returns what it has to report.
type step struct {
	name string
	run  func(context.Context) (string, error)
}

func runSteps(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		start := time.Now()
		report, err := step.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		fmt.Printf("%6.2fs  %-24s %s\n", time.Since(start).Seconds(), step.name, report)
	}
	return nil
}
