package staticpod_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeboot/kubeboot/clustertest"
	"github.com/kubeboot/kubeboot/release"
	"github.com/kubeboot/kubeboot/staticpod"
)

// The kubelet validates a manifest as the API server does a pod, and then sends
// it there as a mirror pod.
func TestARealAPIServerAcceptsThePodsOfEveryMinor(t *testing.T) {
	cluster := clustertest.New(t, clustertest.Options{Components: []staticpod.Component{staticpod.APIServer}})
	for minor := release.Oldest().Minor(); minor <= release.Newest().Minor(); minor++ {
		opts := options()
		opts.Version = release.MustParse(fmt.Sprintf("1.%d.0", minor))
		opts.CADirs = []string{"/etc/pki/ca-trust", "/opt/Our CA.d/", "/etc/ssl/certs"}
		opts.SignerCertFile = "/opt/signer.crt"
		opts.ProxyEnv = staticpod.ProxyEnv([]string{"https_proxy=http://proxy.example.com:3128"})
		opts.Scheduler.Args = args("bind-address=0.0.0.0")
		opts.Etcd.Volumes = []staticpod.Volume{{Name: "backups", HostPath: "/var/backups"}}
		pods, err := staticpod.Build(opts)
		require.NoError(t, err)
		for _, pod := range pods {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, corev1.MirrorPodAnnotationKey, "hash")
			pod.Spec.NodeName = opts.NodeName
			dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}
			_, err := cluster.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, dryRun)
			assert.NoError(t, err, "%s of %s", pod.Name, opts.Version)
		}
	}
}
