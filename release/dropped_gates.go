package release

// removedGates lists, by minor, the components' feature gates that may no longer be named.
func removedGates() map[int]string {
	return map[int]string{
		32: `
			CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 KMSv2KDF
			LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread NewVolumeManagerReconstruction
			NodeOutOfServiceVolumeDetach PodHostIPs ServerSideApply ServerSideFieldValidation StableLoadBalancerNodeSet
			ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares
		`,
		33: `
			APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields CPUManager
			DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption JobPodFailurePolicy
			KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime
			RemainingItemCount VolumeCapacityPriority WatchBookmark
		`,
		34: `
			DevicePluginCDIDevices ElasticIndexedJob LegacySidecarContainers PodDisruptionConditions
			StatefulSetStartOrdinal
		`,
		35: `
			AllowServiceLBStatusOnNonLB ComponentSLIs CronJobsScheduledAnnotation LoadBalancerIPMode PodIndexLabel
			ProbeHostPodSecurityStandards SizeMemoryBackedVolumes StatefulSetAutoDeletePVC StrictCostEnforcementForVAP
			StrictCostEnforcementForWebhooks UserNamespacesPodSecurityStandards
		`,
		36: `
			CSIMigrationPortworx HonorPVReclaimPolicy InPlacePodVerticalScalingAllocatedStatus
			InTreePluginPortworxUnregister MemoryManager ServiceTrafficDistribution StructuredAuthorizationConfiguration
			TopologyAwareHints WatchFromStorageWithoutResourceVersion
		`,
		37: `
			APIServerTracing AnonymousAuthConfigurableEndpoints AnyVolumeDataSource AuthorizeNodeWithSelectors
			AuthorizeWithSelectors BtreeWatchCache ConsistentListFromCache GangScheduling
			JobBackoffLimitPerIndex JobPodReplacementPolicy JobSuccessPolicy LogarithmicScaleDown OrderedNamespaceDeletion
			PodLifecycleSleepAction PodLifecycleSleepActionAllowZero PreventStaticPodAPIReferences
			RelaxedDNSSearchValidation ResilientWatchCacheInitialization RetryGenerateName
			SchedulerQueueingHints SidecarContainers StreamingCollectionEncodingToJSON
			StreamingCollectionEncodingToProtobuf StructuredAuthenticationConfiguration WorkloadAwarePreemption
		`,
	}
}

// lockedGates lists, by minor, the gates that can have only one value from then on.
func lockedGates() map[int]string {
	return map[int]string{
		32: `
			AllowServiceLBStatusOnNonLB=false ComponentSLIs=true CronJobsScheduledAnnotation=true
			CustomResourceFieldSelectors=true LoadBalancerIPMode=true MemoryManager=true PodIndexLabel=true
			RetryGenerateName=true ServiceAccountTokenJTI=true ServiceAccountTokenNodeBindingValidation=true
			ServiceAccountTokenPodNodeInfo=true SizeMemoryBackedVolumes=true StatefulSetAutoDeletePVC=true
			StrictCostEnforcementForVAP=true StrictCostEnforcementForWebhooks=true
			StructuredAuthorizationConfiguration=true
		`,
		33: `
			AnyVolumeDataSource=true BtreeWatchCache=true CPUManagerPolicyOptions=true CRDValidationRatcheting=true
			CSIMigrationPortworx=true HonorPVReclaimPolicy=true JobBackoffLimitPerIndex=true JobSuccessPolicy=true
			MatchLabelKeysInPodAffinity=true NFTablesProxyMode=true NodeInclusionPolicyInPodTopologySpread=true
			RecursiveReadOnlyMounts=true ServiceAccountTokenNodeBinding=true ServiceTrafficDistribution=true
			SidecarContainers=true TopologyAwareHints=true WatchFromStorageWithoutResourceVersion=false
		`,
		34: `
			APIServerTracing=true AnonymousAuthConfigurableEndpoints=true AuthorizeNodeWithSelectors=true
			AuthorizeWithSelectors=true ConsistentListFromCache=true JobPodReplacementPolicy=true
			KubeletCgroupDriverFromCRI=true KubeletTracing=true MultiCIDRServiceAllocator=true NodeSwap=true
			OrderedNamespaceDeletion=true PodLifecycleSleepAction=true PodLifecycleSleepActionAllowZero=true
			RecoverVolumeExpansionFailure=true RelaxedDNSSearchValidation=true RelaxedEnvironmentVariableValidation=true
			ResilientWatchCacheInitialization=true SchedulerQueueingHints=true SeparateTaintEvictionController=true
			StreamingCollectionEncodingToJSON=true StreamingCollectionEncodingToProtobuf=true
			StructuredAuthenticationConfiguration=true WinDSR=true WinOverlay=true
		`,
		35: `
			AggregatedDiscoveryRemoveBetaType=true AllowOverwriteTerminationGracePeriodSeconds=false
			DisableAllocatorDualWrite=true DynamicResourceAllocation=true ExecProbeTimeout=true ImageMaximumGCAge=true
			InPlacePodVerticalScaling=true JobManagedBy=true PodObservedGenerationTracking=true
			PreferSameTrafficDistribution=true SupplementalGroupsPolicy=true SystemdWatchdog=true
		`,
		36: `
			CSIServiceAccountTokenSecrets=true DRAAdminAccess=true DeclarativeValidation=true
			DisableNodeKubeProxyVersion=true ExternalServiceAccountTokenSigner=true GitRepoVolumeDriver=false
			ImageVolume=true InOrderInformers=true KubeletFineGrainedAuthz=true KubeletPSI=true
			KubeletPodResourcesDynamicResources=true
			KubeletPodResourcesGet=true MutableCSINodeAllocatableCount=true NodeLogQuery=true ProcMountType=true
			SELinuxChangePolicy=true SELinuxMountReadWriteOncePod=true SeparateCacheWatchRPC=false
			TopologyManagerPolicyOptions=true UserNamespacesSupport=true VolumeAttributesClass=true
		`,
		37: `
			DRAExtendedResource=true DRAPrioritizedList=true DRAResourceClaimDeviceStatus=true
			DeclarativeValidationTakeover=false DisableCPUQuotaWithExclusiveCPUs=true HPAConfigurableTolerance=true
			HostnameOverride=true InPlacePodVerticalScalingInitContainers=true NodeDeclaredFeatures=true
			PLEGOnDemandRelist=true PodReadyToStartContainersCondition=true RelaxedServiceNameValidation=true
			WatchCacheInitializationPostStartHook=true
		`,
	}
}
