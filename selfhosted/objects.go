package selfhosted

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubeboot/kubeboot/pki"
	"github.com/kubeboot/kubeboot/secretstore"
	"github.com/kubeboot/kubeboot/staticpod"
	"github.com/kubeboot/kubeboot/upsert"
)

// ChecksumAnnotation is on each pod. It changes when the pod's definition does,
// or a file that it mounts from the store, and at no other time.
const ChecksumAnnotation = "kubeboot.io/checksum"

// Objects returns the Services, etcd's claim and the Deployments, in the order
// in which to apply them. It writes nothing, and reads the files that
// [EnsureCredentials] made for the checksums. The Secrets must be in
// opts.Namespace.
//
// If the store has no ca.key, the controller manager signs no certificates.
func Objects(ctx context.Context, secrets *secretstore.Store, opts Options) ([]upsert.Object, error) {
	o, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	present, err := secrets.List(ctx, ".")
	if err != nil {
		return nil, err
	}
	if !slices.Contains(present, pki.KeyFile(pki.ClusterCA)) {
		o.Components.ExternalCA = true
	} else if o.Components.SignerCertFile == "" && slices.Contains(present, pki.SignerCertFile) {
		o.Components.SignerCertFile = pki.SignerCertFile
	}

	// The Services come first, or DNS would remember that they were absent.
	var objects, deployments []upsert.Object
	for _, c := range o.components() {
		pod, err := o.pod(c)
		if err != nil {
			return nil, err
		}
		if err := mountFiles(ctx, secrets, pod); err != nil {
			return nil, fmt.Errorf("%s: %w", c, err)
		}
		switch deployments = append(deployments, o.deployment(c, pod)); c {
		case staticpod.Etcd:
			objects = append(objects, o.claim(), o.newService(c, intstr.FromInt32(int32(o.service(c).Port()))))
		case staticpod.APIServer:
			port, _ := staticpod.ArgsOf(pod).Get("secure-port")
			objects = append(objects, o.newService(c, intstr.Parse(port)))
		}
	}
	return append(objects, deployments...), nil
}

// mountFiles fills a pod's CredentialsVolume, and then sums the pod up.
func mountFiles(ctx context.Context, secrets *secretstore.Store, pod *corev1.Pod) error {
	sum, items := sha256.New(), map[string][]corev1.KeyToPath{}
	for _, file := range filesOf(pod) {
		place, err := secrets.Layout().Place(file)
		if err != nil {
			return err
		}
		if err := sumFile(ctx, sum, secrets, file); err != nil {
			return fmt.Errorf("a flag names a file that the store must hold: %w", err)
		}
		items[place.Secret] = append(items[place.Secret], corev1.KeyToPath{Key: place.Key, Path: file})
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Name != CredentialsVolume || volume.Projected == nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(items)) {
			volume.Projected.Sources = append(volume.Projected.Sources, corev1.VolumeProjection{
				Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: items[name]},
			})
		}
	}
	// Not the whole of its metadata, whose JSON differs between versions of the libraries.
	if err := json.NewEncoder(sum).Encode([]any{pod.Labels, pod.Annotations, &pod.Spec}); err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, ChecksumAnnotation, hex.EncodeToString(sum.Sum(nil)))
	return nil
}

func (o Options) meta(c staticpod.Component) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: o.ObjectName(c), Namespace: o.Namespace, Labels: o.labels(c), OwnerReferences: slices.Clone(o.Owners)}
}

func (o Options) deployment(c staticpod.Component, pod *corev1.Pod) *appsv1.Deployment {
	d := &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: o.meta(c),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: o.labels(c)},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec},
		},
	}
	if c == staticpod.Etcd {
		// The old pod lets go of the data before the new one starts.
		d.Spec.Replicas, d.Spec.Strategy.Type = new(int32(1)), appsv1.RecreateDeploymentStrategyType
	} else if o.Replicas > 0 {
		d.Spec.Replicas = new(o.Replicas)
	}
	return d
}

func (o Options) newService(c staticpod.Component, target intstr.IntOrString) *corev1.Service {
	port := corev1.ServicePort{Name: "https", Port: int32(o.service(c).Port()), TargetPort: target}
	kind := corev1.ServiceTypeClusterIP
	if c == staticpod.APIServer {
		if kind = o.ServiceType; kind == corev1.ServiceTypeNodePort {
			port.NodePort = port.Port
		}
	}
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: o.meta(c),
		Spec:       corev1.ServiceSpec{Type: kind, Selector: o.labels(c), Ports: []corev1.ServicePort{port}},
	}
}

func (o Options) claim() *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: o.meta(staticpod.Etcd),
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: o.StorageSize.DeepCopy()}},
		},
	}
	if o.StorageClass != "" {
		claim.Spec.StorageClassName = new(o.StorageClass)
	}
	return claim
}
