package nodeconfig

// Install is read only when installing or upgrading.
type Install struct {
	Disk              string        `yaml:"disk"`
	DiskSelector      *DiskSelector `yaml:"diskSelector"`
	Image             string        `yaml:"image"`
	ExtraKernelArgs   []string      `yaml:"extraKernelArgs"`
	GrubUseUKICmdline bool          `yaml:"grubUseUKICmdline"`
}
