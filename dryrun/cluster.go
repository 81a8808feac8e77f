package dryrun

import (
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Cluster is a clientset whose writes stay in memory. It is safe for
// concurrent use.
type Cluster struct {
	kubernetes.Interface
	server *server
}

// NewCluster returns a cluster that holds only the given objects, and uses no
// network. They are its starting state, and no part of a [Plan]. It panics if
// one is not a typed object of a built-in kind.
func NewCluster(objects ...runtime.Object) *Cluster {
	s := newServer(nil)
	for _, typed := range objects {
		if err := s.seed(typed); err != nil {
			panic(fmt.Sprintf("dryrun.NewCluster: %T: %v", typed, err))
		}
	}
	return &Cluster{kubernetes.NewForConfigOrDie(s.config()), s}
}

// ReadThrough returns a cluster that reads from a real server, with config's
// credentials, and lays its own writes over what it reads. Only GET requests
// reach the server.
func ReadThrough(config *rest.Config) (*Cluster, error) {
	live, err := newUpstream(config)
	if err != nil {
		return nil, fmt.Errorf("dry run against %s: %w", config.Host, err)
	}
	s := newServer(live)
	client, err := kubernetes.NewForConfig(s.config())
	if err != nil {
		return nil, err
	}
	return &Cluster{client, s}, nil
}

// RESTConfig returns a configuration that leads other clients, such as the
// dynamic one, into the same dry run. It holds no credentials.
func (c *Cluster) RESTConfig() *rest.Config { return c.server.config() }

// Format prints no content.
func (c *Cluster) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, "dry-run cluster") }

func (s *server) config() *rest.Config {
	return &rest.Config{
		// Whatever bypasses the transport, as exec does, finds no such host.
		Host:          "http://dry-run.invalid",
		Transport:     s,
		QPS:           -1,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON, AcceptContentTypes: runtime.ContentTypeJSON},
	}
}

func (s *server) seed(typed runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(typed)
	if err != nil {
		return err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed.DeepCopyObject())
	if err != nil {
		return err
	}
	o := &unstructured.Unstructured{Object: content}
	o.SetGroupVersionKind(kinds[0])
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	fillIdentity(o)
	normalize(o)
	if o.GetResourceVersion() == "" {
		o.SetResourceVersion("1")
	}
	s.records[key{resource, o.GetNamespace(), o.GetName()}] = record{o, o}
	return nil
}
