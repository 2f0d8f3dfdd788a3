package resources

const (
	// TypeDiscoveredVolume is in NamespaceRuntime.
	TypeDiscoveredVolume = "DiscoveredVolumes.block.talos.dev"
	// TypeDevice is in NamespaceRuntime.
	TypeDevice = "BlockDevices.block.talos.dev"
	// FormatGPT is the name in the DiscoveredVolumeSpec of a disk with that partition table.
	FormatGPT = "gpt"
	// FormatLUKS is the name in the DiscoveredVolumeSpec of an encrypted partition.
	FormatLUKS = "luks"
)
