package repair

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubeboot/kubeboot/endpoint"
	"github.com/kubeboot/kubeboot/internal/endpointchange"
	"github.com/kubeboot/kubeboot/internal/retry"
	"github.com/kubeboot/kubeboot/store"
)

// Mention is a place that names an endpoint. It holds no content, so it is safe
// to print even if the place is a Secret.
type Mention struct {
	// In is a file's path, or an object such as "ConfigMap monitoring/agent".
	In string
	// At is the line, or the field.
	At string
}

// String reads like "ConfigMap monitoring/agent (data.url)".
func (m Mention) String() string { return m.In + " (" + m.At + ")" }

// MentionQuery is a search for an endpoint. Its methods go on past what they
// cannot read, and return what they found together with the errors.
type MentionQuery struct {
	Endpoint endpoint.Endpoint
	// WithPort leaves out mentions of the host alone, such as KUBERNETES_SERVICE_HOST's.
	WithPort bool
}

func (q MentionQuery) matches(text string) bool {
	host, whole := q.Endpoint.MentionedIn(text)
	return whole || host && !q.WithPort
}

// InFiles searches files, and folders with all below them. Absent ones are no
// error. Certificates and keys are passed over.
func (q MentionQuery) InFiles(ctx context.Context, files store.Store, names ...string) (found []Mention, _ error) {
	var errs []error
	for _, name := range names {
		if slices.Contains([]string{".crt", ".key", ".pub"}, path.Ext(name)) {
			continue
		}
		data, err := files.Read(ctx, name)
		if err != nil {
			entries, listErr := files.List(ctx, name)
			if listErr != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
			}
			for _, entry := range entries {
				below, err := q.InFiles(ctx, files, path.Join(name, entry))
				found, errs = append(found, below...), append(errs, err)
			}
			continue
		}
		for i, line := range strings.Split(string(data), "\n") {
			if q.matches(line) {
				found = append(found, Mention{name, fmt.Sprint("line ", i+1)})
			}
		}
	}
	return found, errors.Join(errs...)
}

// unsearchedResources are history, or describe nodes, one of which may have
// given the endpoint its name.
var unsearchedResources = []string{
	"certificatesigningrequests", "componentstatuses", "controllerrevisions", "csinodes", "customresourcedefinitions",
	"endpoints", "endpointslices", "events", "leases", "nodes", "volumeattachments",
}

// unsearchedFields likewise.
var unsearchedFields = []string{"nodeName", "nodeSelector", "nodeAffinity"}

// InCluster searches every kind of object that the cluster lists, in every
// namespace, Secrets and custom resources included. It passes over status,
// history, what merely places a pod on a node, and the pods, Jobs and
// ReplicaSets that another object controls.
func (q MentionQuery) InCluster(ctx context.Context, client kubernetes.Interface) (found []Mention, _ error) {
	api := client.Discovery().RESTClient()
	var groups metav1.APIGroupList
	if err := fetchForSearch(ctx, api, "/apis", "", &groups); err != nil {
		return nil, err
	}
	roots := []string{"/api/v1"}
	for _, group := range groups.Groups {
		if group.Name != "metrics.k8s.io" {
			roots = append(roots, "/apis/"+group.PreferredVersion.GroupVersion)
		}
	}
	var errs []error
	for _, root := range roots {
		var list metav1.APIResourceList
		errs = append(errs, fetchForSearch(ctx, api, root, "", &list))
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "list") && !strings.Contains(resource.Name, "/") && !slices.Contains(unsearchedResources, resource.Name) {
				more, err := q.inResource(ctx, api, root+"/"+resource.Name, resource.Kind)
				found, errs = append(found, more...), append(errs, err)
			}
		}
	}
	return found, errors.Join(errs...)
}

func (q MentionQuery) inResource(ctx context.Context, api rest.Interface, resource, kind string) (found []Mention, _ error) {
	for next := ""; ; {
		var page struct {
			Metadata metav1.ListMeta
			Items    []map[string]any
		}
		if err := fetchForSearch(ctx, api, resource, next, &page); err != nil {
			return found, err
		}
		for _, item := range page.Items {
			found = append(found, q.inObject(kind, &unstructured.Unstructured{Object: item})...)
		}
		if next = page.Metadata.Continue; next == "" {
			return found, nil
		}
	}
}

func (q MentionQuery) inObject(kind string, object *unstructured.Unstructured) (found []Mention) {
	name := kind + " " + path.Join(object.GetNamespace(), object.GetName())
	controlled := metav1.GetControllerOf(object) != nil && slices.Contains([]string{"Pod", "Job", "ReplicaSet"}, kind)
	if controlled || name == "ConfigMap "+path.Join(metav1.NamespaceSystem, endpointchange.Name) {
		return nil
	}
	annotations, _, _ := unstructured.NestedMap(object.Object, "metadata", "annotations")
	delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
	object.Object["metadata"] = map[string]any{"annotations": annotations}
	delete(object.Object, "status")

	var walk func(at string, value any)
	walk = func(at string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				if !slices.Contains(unsearchedFields, key) {
					walk(strings.TrimPrefix(at+"."+key, "."), value[key])
				}
			}
		case []any:
			for i, element := range value {
				walk(fmt.Sprintf("%s[%d]", at, i), element)
			}
		case string:
			if kind == "Secret" && strings.HasPrefix(at, "data.") || strings.HasPrefix(at, "binaryData.") {
				decoded, _ := base64.StdEncoding.DecodeString(value) // the API server encoded it
				value = string(decoded)
			}
			if q.matches(value) {
				found = append(found, Mention{name, at})
			}
		}
	}
	walk("", object.Object)
	return found
}

// fetchForSearch gives up soon, since an extension's API server may be down for good.
func fetchForSearch(ctx context.Context, api rest.Interface, url, next string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, endpointProbeTimeout)
	defer cancel()
	limit := "250"
	if resource := path.Base(url); resource == "secrets" || resource == "configmaps" {
		limit = "25" // each may hold a mebibyte
	}
	data, err := retry.Value(ctx, func(ctx context.Context) ([]byte, error) {
		request := api.Get().AbsPath(url).SetHeader("Accept", "application/json").WarningHandler(rest.NoWarnings{})
		return request.Param("limit", limit).Param("continue", next).DoRaw(ctx)
	})
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("list %s: %w", url, err)
	}
	return nil
}
