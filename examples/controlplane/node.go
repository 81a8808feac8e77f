package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/discovery"
	"github.com/kubeboot/kubeboot/kubelet"
	"github.com/kubeboot/kubeboot/upsert"
)

const nodeName = "worker-1"

// node is a new machine's side. It starts with an invitation alone.
type node struct {
	invitation discovery.Invitation
	// config is the token's identity after discovery, and the node's own after the CSR.
	config *rest.Config
}

func (n *node) steps() []step {
	return []step{{"discovery", n.discover}, {"client certificate", n.requestCertificate}, {"node", n.register}}
}

func (n *node) discover(ctx context.Context) (string, error) {
	cluster, err := discovery.Fetch(ctx, n.invitation.Endpoint, n.invitation.Token, discovery.Options{Pins: n.invitation.Pins})
	if err != nil {
		return "", err
	}
	n.config, err = cluster.Kubeconfig.REST()
	return fmt.Sprint("the CA matches ", n.invitation.Pins[0]), err
}

func (n *node) requestCertificate(ctx context.Context) (string, error) {
	client, err := kubernetes.NewForConfig(n.config)
	if err != nil {
		return "", err
	}
	credential, err := kubelet.RequestCertificate(ctx, client, nodeName, kubelet.CertificateOptions{})
	if err != nil {
		return "", err
	}
	n.config, err = credential.REST(n.config)
	return "issued through a CSR to " + credential.Cert.Subject.CommonName, err
}

func (n *node) register(ctx context.Context) (string, error) {
	client, err := kubernetes.NewForConfig(n.config)
	if err != nil {
		return "", err
	}
	_, err = upsert.Ensure(ctx, client.CoreV1().Nodes(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}})
	return nodeName + " registered with its own certificate", err
}
