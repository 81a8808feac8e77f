package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/cluster"
	"github.com/kubeboot/kubeboot/cluster/internal/restart"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/internal/yamldoc"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/upsert"
)

const (
	socketFlag = "container-runtime-endpoint"
	pauseFlag  = "pod-infra-container-image"
	driverKey  = "cgroupDriver"
)

// kubeletChange is what becomes of the kubelet's files.
type kubeletChange struct {
	// stored is the cluster's configuration, and shared the one that it is to have.
	stored, shared *kubelet.Config
	// working is config.yaml as it is, and next what it is to say.
	working []byte
	next    *tree
	// files are those that change.
	files []store.File
	// reconfigures says that the kubelet would behave differently, which a version's changes alone do not make it.
	reconfigures bool
	// flags are the user's in the flag file, and extraFlags those beside it.
	flags, extraFlags staticpod.Args
	origin            origin
	edits
}

func (k *kubeletChange) allowsCgroupV1() bool {
	if given := slices.Concat(k.flags, k.extraFlags).All("fail-cgroupv1"); len(given) > 0 {
		fail, err := strconv.ParseBool(given[len(given)-1])
		return err == nil && !fail
	}
	return cmp.Or(k.next.child("failCgroupV1"), &tree{}).value == false
}

func treeOfYAML(data []byte) (*tree, error) {
	var fields map[string]any
	data, err := yamldoc.One(data)
	if err == nil {
		err = utiljson.Unmarshal(data, &fields)
	}
	return treeOf("", fields), err
}

func (u *run) planKubelet(ctx context.Context, n *cluster.Node) (err error) {
	k := &kubeletChange{}
	u.kubelet = k
	err = askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) (err error) {
		k.stored, err = kubelet.Download(ctx, client)
		return err
	})
	if err != nil {
		return err
	}
	if k.working, err = n.Host.Files.Read(ctx, kubelet.ConfigPath); err != nil {
		return err
	}
	live, err := treeOfYAML(k.working)
	if err != nil {
		return fmt.Errorf("%s: %w", kubelet.ConfigPath, err)
	}
	if err := u.mergeKubelet(n, live); err != nil {
		return err
	}
	k.reconfigures = !equal(k.next, live)
	return u.renderKubelet(ctx, n, live)
}

// mergeKubelet settles the shared configuration, and this node's.
func (u *run) mergeKubelet(n *cluster.Node, live *tree) error {
	k, last := u.kubelet, u.journal.Origins[restart.Kubelet]
	cfg := configOf(n, u.target, u.version)
	cfg.Kubelet = u.given.Kubelet
	opts, optsErr := cfg.KubeletConfigOptions()
	stored, err := treeOfYAML(k.stored.Marshal())
	if err := errors.Join(optsErr, err); err != nil {
		return err
	}
	opts.CgroupDriver, _ = cmp.Or(stored.child(driverKey), &tree{}).value.(string)
	if k.shared = k.stored; u.given.Kubelet != nil {
		if k.shared, err = kubelet.NewConfig(opts); err != nil {
			return err
		}
	}
	patches := u.patchesFor(staticpod.KubeletConfiguration, last)
	// With the gate off, the socket stays out of it.
	files, err := kubelet.Files(k.shared, kubelet.NodeOptions{Version: u.version, Patches: patches, FeatureGates: map[string]bool{"NodeLocalCRISocket": false}})
	if err != nil {
		return err
	}
	k.origin = origin{Config: files[len(files)-1].Data, Patches: remembered(patches)}
	now, err := treeOfYAML(k.origin.Config)
	if err != nil {
		return err
	}

	var base *tree
	if last.Config != nil {
		if base, err = treeOfYAML(last.Config); err != nil {
			return fmt.Errorf("%s: %w", journalFile, err)
		}
	} else {
		candidates := []*tree{stored}
		for _, text := range u.history.Kubelet {
			if earlier, err := treeOfYAML([]byte(text)); err == nil {
				candidates = append(candidates, earlier)
			}
		}
		opts.Document = nil
		defaults, err := kubelet.NewConfig(opts)
		if err != nil {
			return err
		}
		plain, _ := treeOfYAML(defaults.Marshal()) // it was just written
		base = k.guessBase(plain, candidates[closest(live, candidates)], live, now, nil)
	}
	k.next = merge(base, live, now, nil, k.takeNext)
	k.kept = without(differences(now, k.next, nil), driverKey, "resolvConf", "containerRuntimeEndpoint", "crashLoopBackOff")
	return nil
}

// renderKubelet puts the socket and the sandbox image where the version wants them.
func (u *run) renderKubelet(ctx context.Context, n *cluster.Node, live *tree) error {
	k := u.kubelet
	opts, optsErr := configOf(n, u.target, u.version).KubeletNodeOptions()
	own, extra, flagsErr := kubelet.ReadFlags(ctx, n.Host.Files)
	document, err := utiljson.Marshal(k.next.json())
	if err := errors.Join(optsErr, flagsErr, err); err != nil {
		return err
	}
	config, err := kubelet.ParseConfig(document)
	if err != nil {
		return err
	}
	k.extraFlags = extra
	k.flags = slices.DeleteFunc(slices.Clone(own), func(arg staticpod.Arg) bool {
		ours := strings.HasPrefix(path.Base(arg.Value), "pause:") && withTag(arg.Value, u.version.PauseTag()) == opts.PauseImage
		return arg.Name == socketFlag || arg.Name == pauseFlag && (ours || !u.version.KubeletTakesPauseImage())
	})
	// The kubelet has its name and its taints, from wherever it got them.
	opts.Args, opts.Hostname, opts.Taints = k.flags, opts.Name, []corev1.Taint{}
	files, err := kubelet.Files(config, opts)
	if err != nil {
		return fmt.Errorf("%s: %w", kubelet.FlagsPath, err)
	}
	rendered := &store.Memory{}
	for _, file := range files {
		var same bool
		switch file.Name {
		case kubelet.FlagsPath:
			err = rendered.Write(ctx, file.Name, file.Data, file.Mode)
			wanted, _, _ := kubelet.ReadFlags(ctx, rendered) // it was just written
			same = slices.Equal(slices.Sorted(slices.Values(wanted.Strings())), slices.Sorted(slices.Values(own.Strings())))
		case kubelet.ConfigPath:
			k.next, err = treeOfYAML(file.Data)
			same = equal(k.next, live)
		}
		if err != nil {
			return err
		}
		if !same {
			k.files = append(k.files, file)
		}
	}
	return nil
}

func (u *run) configureKubelet(ctx context.Context, n *cluster.Node) error {
	k := u.kubelet
	if err := n.Supersede(ctx); err != nil {
		return err
	}
	k.tell(n, kubelet.Service)
	restarts := k.reconfigures && u.restartIsNoUpgrade(ctx, n)
	if restarts {
		wanted, err := utiljson.Marshal(k.next.json())
		if err != nil {
			return err
		}
		u.journal.Pending[restart.Kubelet] = pending{k.working, wanted, k.origin}
		if err := errors.Join(u.journal.save(ctx, n), restart.Owe(ctx, n, restart.Kubelet)); err != nil {
			return err
		}
	}
	if err := k.write(ctx, n, kubelet.InstanceConfigPath, kubelet.ConfigPath); err != nil {
		return err
	}
	if restarts {
		if err := u.conclude(ctx, n, restart.Settle(ctx, allowing(n, u.timeouts.KubeletHealthCheck))); err != nil {
			return err
		}
	} else if k.reconfigures {
		n.Warn("the kubelet reads its changed configuration when you restart it; that is left to you, as the installed one is not the one that runs")
	}
	u.journal.Origins[restart.Kubelet] = k.origin
	// The flags lose the socket last, once no kill or rollback can take it out of the configuration.
	return errors.Join(u.journal.save(ctx, n), k.write(ctx, n, kubelet.FlagsPath))
}

func (k *kubeletChange) write(ctx context.Context, n *cluster.Node, names ...string) error {
	for _, file := range k.files {
		if !slices.Contains(names, file.Name) {
			continue
		}
		change, err := store.Put(ctx, n.Host.Files, file.Name, file.Data, file.Mode)
		if err != nil {
			return err
		}
		n.Report(store.Change{Name: change.Name, Action: change.Action})
	}
	return nil
}

// restartIsNoUpgrade reports whether the installed kubelet is the one that runs.
// Another should start only once the node is drained.
func (u *run) restartIsNoUpgrade(ctx context.Context, n *cluster.Node) bool {
	running, err := ownNode(ctx, n)
	return err == nil && sameRelease(running.kubelet, installedKubelet(ctx, n))
}

func ownNode(ctx context.Context, n *cluster.Node) (state nodeState, err error) {
	err = askAPI(ctx, n, func(ctx context.Context, client kubernetes.Interface) error {
		node, err := retry.Value(ctx, func(ctx context.Context) (*corev1.Node, error) {
			return client.CoreV1().Nodes().Get(ctx, n.Config.Registration().Name, metav1.GetOptions{})
		})
		if err == nil {
			state = stateOf(node)
		}
		return err
	})
	return state, err
}

// postUpgrade takes the socket's annotation off the Node once a file has its
// place, and says what is left to do.
func (u *run) postUpgrade(ctx context.Context, n *cluster.Node) error {
	_, noFile := n.Host.Files.Read(ctx, kubelet.InstanceConfigPath)
	features, err := configOf(n, u.target, u.version).Features()
	if err != nil {
		return err
	}
	var state nodeState
	err = n.CallAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (store.Changes, error) {
		_, change, err := upsert.Edit(ctx, client.CoreV1().Nodes(), n.Config.Registration().Name, func(node *corev1.Node) error {
			state = stateOf(node)
			if !features.NodeLocalCRISocket && !metav1.HasAnnotation(node.ObjectMeta, kubelet.CRISocketAnnotation) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, kubelet.CRISocketAnnotation, n.Config.Registration().CRISocket)
			} else if features.NodeLocalCRISocket && noFile == nil {
				delete(node.Annotations, kubelet.CRISocketAnnotation)
			}
			return nil
		})
		return store.Changes{change}, err
	})
	if err != nil {
		return err
	}
	if behind := u.behind(u.others); len(behind) > 0 {
		n.Progress(`next, run "upgrade node" on %s, one at a time; upgrade kubelets only after that`, someOf(behind))
	} else if !state.kubelet.IsZero() && !sameRelease(state.kubelet, u.version) {
		n.Progress("the kubelet here runs %s: drain the node, install %s and restart it", state.kubelet, u.version)
	}
	return nil
}
