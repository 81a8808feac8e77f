apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.example.kubeboot.io
spec:
  group: example.kubeboot.io
  names: {kind: Tenant, listKind: TenantList, plural: tenants, singular: tenant}
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Version, type: string, jsonPath: .spec.version}
    - {name: Endpoint, type: string, jsonPath: .spec.endpoint}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: A Kubernetes control plane that runs as pods of this cluster.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [version, endpoint]
            properties:
              version:
                description: The Kubernetes version, such as v1.34.3.
                type: string
                maxLength: 16
                pattern: '^v1\.[0-9]+\.[0-9]+$'
                x-kubernetes-validations:
                - rule: "int(self.split('.')[1]) - int(oldSelf.split('.')[1]) in [0, 1]"
                  message: the minor version can only stay, or go up by one
              endpoint:
                description: Where the tenant's nodes reach it. That is the IP address of a node of this cluster, and a free node port.
                type: string
                maxLength: 261
                x-kubernetes-validations:
                - {rule: self == oldSelf, message: "the endpoint cannot change, since the tenant's nodes dial it"}
              replicas:
                description: How many API servers, controller managers and schedulers to run.
                type: integer
                format: int32
                minimum: 1
                default: 1
              storageClass:
                description: The class of etcd's volume, if not the cluster's default.
                type: string
                x-kubernetes-validations:
                - {rule: self == oldSelf, message: a volume cannot change its class}
              kubeadm:
                description: kubeadm's configuration file, for all other settings. The version and the endpoint above replace its own.
                type: string
                maxLength: 65536
          status:
            type: object
            properties:
              kubeconfigSecret:
                description: The Secret that holds an administrator's kubeconfig, under the key "value".
                type: string
              joinSecret:
                description: The Secret that holds a working bootstrap token and its join command, under the keys "token" and "command".
                type: string
              conditions:
                description: CertificatesReady, ControlPlaneReady and Ready.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status, reason, lastTransitionTime]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
