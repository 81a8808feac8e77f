package cluster

import (
	"context"
	"slices"
)

// The settings that are written into etcd's data when it first starts.
const (
	nameSetting     = "nodeRegistration.name"
	addressSetting  = "localAPIEndpoint"
	servicesSetting = "networking.serviceSubnet"
)

// adoptSettings records what the kubelet is about to start with. If that
// corrects a failed init, it first clears away what the mistake left.
func (n *Node) adoptSettings(ctx context.Context) error {
	earlier, wanted := n.recorded(), n.settings()
	member, err := n.localMember(ctx)
	if member == nil && err == nil && n.Config.Init != nil && externalEtcd(n) == "" && !n.plan.skips("etcd/local") {
		member, err = n.plannedMember(ctx) // its manifest may come after the kubelet's start
	}
	if err != nil {
		return err
	}
	if changed := changedDigests(earlier.Settings, wanted); earlier.Settings != nil && len(changed) > 0 && n.Config.Init != nil && !n.finished {
		// The old pods would answer for those that replace them.
		if err := n.stopPods(ctx); err != nil {
			return err
		}
		inData := slices.ContainsFunc(changed, func(name string) bool {
			return name == nameSetting || name == addressSetting || name == servicesSetting
		})
		if inData && member != nil && earlier.MadeEtcdData == member.DataDir && earlier.neverOpened() {
			if err := n.deleteMemberData(ctx, member); err != nil {
				return err
			}
		}
	}
	fresh := earlier.Settings == nil && member != nil && !n.hasEtcdData(ctx, member)
	return n.remember(ctx, func(r *record) {
		if r.Settings = wanted; fresh {
			r.MadeEtcdData = member.DataDir
		}
	})
}

// neverOpened reports an init that failed before it made a token, so that no
// other node can have joined it.
func (r record) neverOpened() bool {
	return r.Flow == initFlow && !r.Finished && !r.Piecemeal && len(r.Tokens) == 0
}

func changedDigests(a, b map[string]string) []string {
	return differing(a, b, func(a, b string) bool { return a == b })
}
