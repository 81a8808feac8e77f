package addon

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubeboot/kubeboot/internal/componentconfig"
	"github.com/kubeboot/kubeboot/staticpod"
)

// coreDNSDeployment returns the patched Deployment. live is the cluster's
// number of replicas, if it has one.
func coreDNSDeployment(opts Options, live *int32) (*appsv1.Deployment, error) {
	replicas := *cmp.Or(opts.Replicas, live, new(int32(defaultReplicas)))
	if replicas < 0 {
		return nil, fmt.Errorf("the number of replicas cannot be %d", replicas)
	}
	return patched(opts.Patches, staticpod.CoreDNSDeployment, &appsv1.Deployment{
		TypeMeta:   componentconfig.Type(appsv1.SchemeGroupVersion, "Deployment"),
		ObjectMeta: labelled(CoreDNSName, app(DNSService)),
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: app(DNSService)},
			Strategy: appsv1.DeploymentStrategy{
				Type:          appsv1.RollingUpdateDeploymentStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app(DNSService)}, Spec: coreDNSPod(opts)},
		},
	})
}

const (
	corefileVolume = "config-volume"
	corefileDir    = "/etc/coredns"
)

func coreDNSPod(opts Options) corev1.PodSpec {
	apart := corev1.PodAffinityTerm{
		TopologyKey: corev1.LabelHostname,
		LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: appLabel, Operator: metav1.LabelSelectorOpIn, Values: []string{DNSService}},
		}},
	}
	return corev1.PodSpec{
		Containers:         []corev1.Container{coreDNSContainer(opts)},
		Volumes:            []corev1.Volume{configMapVolume(corefileVolume, CoreDNSName, corev1.KeyToPath{Key: CorefileKey, Path: CorefileKey})},
		ServiceAccountName: CoreDNSName,
		DNSPolicy:          corev1.DNSDefault,
		PriorityClassName:  "system-cluster-critical",
		NodeSelector:       linuxOnly(),
		Tolerations: []corev1.Toleration{
			{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
			{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
		},
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: apart}},
		}},
	}
}

func coreDNSContainer(opts Options) corev1.Container {
	container := corev1.Container{
		Name:            CoreDNSName,
		Image:           cmp.Or(opts.CoreDNSImage, opts.images().CoreDNS()),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Args:            []string{"-conf", corefileDir + "/" + CorefileKey},
		Ports:           dnsPorts(),
		VolumeMounts:    []corev1.VolumeMount{{Name: corefileVolume, MountPath: corefileDir, ReadOnly: true}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"}},
		},
	}
	get := func(path, portName string, number int32) corev1.ProbeHandler {
		port := intstr.FromInt32(number)
		if opts.Version.NamedProbePort() {
			port = intstr.FromString(portName)
			container.Ports = append(container.Ports, corev1.ContainerPort{Name: portName, ContainerPort: number, Protocol: corev1.ProtocolTCP})
		}
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTP, Port: port, Path: path}}
	}
	container.LivenessProbe = &corev1.Probe{
		ProbeHandler:        get("/health", "liveness-probe", 8080),
		InitialDelaySeconds: 60, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: 5,
	}
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: get("/ready", "readiness-probe", 8181)}
	return container
}
