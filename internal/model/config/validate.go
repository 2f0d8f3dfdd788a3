package config

import (
	"net/url"
	"slices"
	"strings"
)

// validate finds the reasons for which a machine refuses a merged config, so that they are
// reported with a patch's line and before any machine is touched. What the schema can say of one
// key, it says there. The rules that relate keys to each other are in files by topic.
func (d *draft) validate() {
	d.validateInstall()
	d.validateRole()
	d.validateCluster()
	d.validateImages()
	d.validateHost()
	d.validateInterfaces()
	d.validateKubeSpan()
	d.validateContainerOrder()
	d.validateConflicts()
	for _, body := range d.documents {
		document := d.document(body)
		if !body.patched() || shapeOf(document.id) == anything {
			continue
		}
		document.holdTo(shapeOf(document.id))
		if rule := kindRules[document.id.kind]; rule != nil {
			rule(document)
		}
	}
}

// kindRules has the kinds of which Talos asks more than the schema says.
var kindRules = map[string]func(setting){
	"LinkConfig":        validateLink,
	"BondConfig":        validateLink,
	"BridgeConfig":      validateLink,
	"DummyLinkConfig":   validateLink,
	"VLANConfig":        validateLink,
	"WireguardConfig":   validateLink,
	"VethConfig":        validateVeth,
	"LinkAliasConfig":   validateLinkAlias,
	"DHCPv4Config":      validateDHCP,
	"DHCPv6Config":      validateDHCP,
	"NetworkRuleConfig": validateFirewallRule,
	"ResolverConfig":    validateResolver,
	"TimeSyncConfig":    validateTimeSync,

	"VRFConfig":         validateVRF,
	"RoutingRuleConfig": validateRoutingRule,
	"BGPInstanceConfig": validateBGP,

	"VolumeConfig":           validateSystemVolume,
	"UserVolumeConfig":       validateUserVolume,
	"RawVolumeConfig":        validatePartition,
	"SwapVolumeConfig":       validatePartition,
	"LVMLogicalVolumeConfig": validateLogicalVolume,

	"KmsgLogConfig":          validateKernelLog,
	"EnvironmentConfig":      validateEnvironment,
	"ExtensionServiceConfig": validateExtensionService,
	"EtcFileConfig":          func(s setting) { warnOfDecimalMode(s.at("mode")) },
	"SysctlConfig":           validateKernelParameters,
	"SysfsConfig":            validateKernelParameters,

	"RegistryAuthConfig":       validateRegistryAuth,
	"RegistryTLSConfig":        validateRegistryTLS,
	"ImageVerificationConfig":  validateImageVerification,
	"ContainerConfig":          validateContainer,
	"CRIBaseRuntimeSpecConfig": func(s setting) { validateRuntimeSpec(s.at("overrides")) },

	"KubeAPIServerConfig":         validateAPIServerDocument,
	"KubeAuthorizerConfig":        validateAuthorizerDocument,
	"KubeControllerManagerConfig": validateComponentDocument,
	"KubeSchedulerConfig":         validateComponentDocument,
	"KubeProxyConfig":             validateProxyDocument,
	"KubeletConfig":               validateKubeletDocument,
	"KubeNetworkConfig":           validateClusterNetwork,
	"KubeNodeConfig":              func(s setting) { validateNode(s.at("labels"), s.at("annotations"), s.at("taints")) },
	"KubeFlannelCNIConfig":        func(s setting) { validateResources(s.at("resources")) },
	"KubeTalosAPIAccessConfig":    func(s setting) { validateRoles(s.at("allowedRoles")) },
	"KubeServiceAccountConfig": func(s setting) {
		s.refuse("needs a private key, which no patch may set", "set service-account-issuer in cluster.apiServer.extraArgs instead")
	},
}

// holdTo judges what the patches wrote at and below a setting by what the schema says of it.
func (s setting) holdTo(sh *shape) {
	missing := sh.required && !s.require()
	if missing || !s.value.patched() {
		return
	}
	switch sh.class {
	case classScalar:
		s.holdToScalar(sh)
	case classList:
		for _, item := range s.items() {
			item.holdTo(sh.element)
		}
	case classMap:
		for _, key := range s.keys() {
			s.key(key).holdTo(sh.element)
		}
	case classStruct:
		for _, key := range sh.keys() {
			if child := sh.fields[key]; child.required || s.value.at(key) != nil {
				s.key(key).holdTo(child)
			}
		}
	}
}

func (s setting) holdToScalar(sh *shape) {
	if !s.readable() {
		return
	}
	if sh.filled && s.text() == "" {
		s.refuse("is empty", "fill it in or remove it")
		return
	}
	if sh.scalar.judge != nil {
		sh.scalar.judge(s)
	}
	if given := sh.pointer || s.number() != 0; given {
		s.refuseIf(sh.least != "" && s.number() < magnitude(sh.least), "is too small", "use "+sh.least+" or more")
		s.refuseIf(sh.most != "" && s.number() > magnitude(sh.most), "is too large", "use "+sh.most+" or less")
	}
	if sh.schemes != nil {
		s.mustBe("a URL that starts with "+strings.Join(sh.schemes, ":// or ")+"://", "use such a URL", func(string) bool {
			return slices.Contains(sh.schemes, s.url().Scheme)
		})
	}
}

// url returns an empty URL where there is none to read.
func (s setting) url() *url.URL {
	if u, err := url.Parse(s.text()); err == nil {
		return u
	}
	return new(url.URL)
}

// refusePath refuses the URL of a service if it has a path.
func (s setting) refusePath() {
	s.refuseIf(s.readable() && s.url().Path != "" && s.url().Path != "/", "has a path", "end it after the host and port")
}

// get reads the main document at a dotted path.
func (d *draft) get(path string) *value { return d.main().at(strings.Split(path, ".")...) }
