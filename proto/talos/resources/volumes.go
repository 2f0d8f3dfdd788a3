package resources

const (
	// TypeDiscoveredVolume is in NamespaceRuntime.
	TypeDiscoveredVolume = "DiscoveredVolumes.block.talos.dev"
	// FormatLUKS is the name in the DiscoveredVolumeSpec of an encrypted partition.
	FormatLUKS = "luks"
)
