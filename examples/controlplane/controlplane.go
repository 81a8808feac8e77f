package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubeconfig"
	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/store"
	"github.com/kubeboot/kubeboot/token"
	"github.com/kubeboot/kubeboot/upsert"
)

const extraGroup = "system:bootstrappers:example"

// controlPlane is the first node's side. A dry run gives it other files and
// another client, and runs the same steps.
type controlPlane struct {
	layout clustertest.Layout
	files  store.Store
	client kubernetes.Interface

	ca         *pki.CA
	invitation discovery.Invitation
}

func (p *controlPlane) fileSteps() []step {
	return []step{{"certificates", p.certificates}, {"kubeconfigs", p.kubeconfigs}, {"static pods", p.staticPods}}
}

func (p *controlPlane) clusterSteps() []step {
	return []step{{"token", p.createToken}, {"cluster-info", p.publish}}
}

func (p *controlPlane) certificates(ctx context.Context) (string, error) {
	dir := store.Sub(p.files, clustertest.PKIDir)
	changes, err := pki.Ensure(ctx, dir, p.layout.Certificates)
	if err != nil {
		return "", err
	}
	p.ca, err = pki.LoadCA(ctx, dir, pki.ClusterCA)
	return fmt.Sprintf("%d files in %s", len(changes), store.Locate(dir, ".")), err
}

func (p *controlPlane) kubeconfigs(ctx context.Context) (string, error) {
	changes, err := kubeconfig.Ensure(ctx, p.files, p.ca, kubeconfig.Options{KeyType: pki.ECDSAP256}, p.layout.Kubeconfigs...)
	return names(changes), err
}

func (p *controlPlane) staticPods(ctx context.Context) (string, error) {
	changes, err := staticpod.Ensure(ctx, store.Sub(p.files, clustertest.ManifestsDir), p.layout.Pods...)
	return names(changes), err
}

func (p *controlPlane) createToken(ctx context.Context) (string, error) {
	if _, err := upsert.Objects(ctx, p.client, token.RBAC()...); err != nil {
		return "", err
	}
	info, err := token.Create(ctx, p.client, token.Options{TTL: time.Hour, Groups: []string{token.DefaultGroup, extraGroup}})
	p.invitation.Token = info.Token
	return fmt.Sprintf("id %s, with the extra group %s", info.Token.ID(), extraGroup), err
}

func (p *controlPlane) publish(ctx context.Context) (string, error) {
	p.invitation.Endpoint, p.invitation.Pins = p.layout.Endpoint, p.ca.Pins()
	_, err := discovery.Publish(ctx, p.client, p.layout.Endpoint, p.ca.Bundle())
	return "published and signed at " + p.layout.Endpoint.URL(), err
}

func names(changes store.Changes) string {
	var list []string
	for _, change := range changes {
		list = append(list, change.Name)
	}
	return strings.Join(list, ", ")
}
