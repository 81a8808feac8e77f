package cluster

import (
	"cmp"
	"context"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubeboot/kubeboot/staticpod"
)

// EtcdMember is where an etcd member is reached, and where on its node it keeps
// its files. What its pod does not say is empty.
type EtcdMember struct {
	PeerURL         string
	Endpoints       []string
	DataDir, PKIDir string
}

// EtcdMemberOf reads a member off its pod.
func EtcdMemberOf(pod *corev1.Pod) EtcdMember {
	m := cmp.Or(memberOf(pod), &etcdRecord{})
	return EtcdMember{PeerURL: m.PeerURL, Endpoints: m.Endpoints, DataDir: m.DataDir, PKIDir: m.PKIDir}
}

// plannedMember returns the member that the configuration would give the node.
func (n *Node) plannedMember(ctx context.Context) (*etcdRecord, error) {
	pods, err := n.pods(ctx, staticpod.Etcd)
	if err != nil {
		return nil, err
	}
	return memberOf(pods[0]), nil
}

// memberOf reads a member off its pod. It returns nil for any other component.
func memberOf(pod *corev1.Pod) *etcdRecord {
	if pod == nil || pod.Name != string(staticpod.Etcd) {
		return nil
	}
	args := staticpod.ArgsOf(pod)
	flag := func(name string) string {
		value, _ := args.Get(name)
		return value
	}
	member := &etcdRecord{name: flag("name"), DataDir: staticpod.PathOnNode(pod, flag("data-dir")), WALDir: staticpod.PathOnNode(pod, flag("wal-dir"))}
	member.PeerURL, _, _ = strings.Cut(flag("initial-advertise-peer-urls"), ",")
	if ca := staticpod.PathOnNode(pod, flag("trusted-ca-file")); ca != "" {
		member.PKIDir = path.Dir(path.Dir(ca))
	}
	if urls := flag("advertise-client-urls"); urls != "" {
		member.Endpoints = strings.Split(urls, ",")
	}
	return member
}

// localMember returns the node's etcd member, or nil if it runs none.
func (n *Node) localMember(ctx context.Context) (*etcdRecord, error) {
	pod, err := n.manifest(ctx, staticpod.Etcd)
	return memberOf(pod), err
}

// memberDir is all of the data directory that is etcd's.
func (m *etcdRecord) memberDir() string { return m.DataDir + "/member" }

// hasEtcdData errs on the side of yes, since no may mean deleting or replacing.
func (n *Node) hasEtcdData(ctx context.Context, member *etcdRecord) bool {
	if member.DataDir == "" {
		return true
	}
	entries, err := n.Host.Files.List(ctx, member.memberDir())
	return err != nil || len(entries) > 0
}
