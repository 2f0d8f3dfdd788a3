package config

import (
	"fmt"
	"strings"
)

// supersededKeys lists, by kind, the keys of the main document that cannot stand beside it. A key
// counts even if it is empty or false, unless it ends in "?".
var supersededKeys = map[string]string{
	"ResolverConfig":               "machine.network.nameservers? machine.network.searchDomains machine.network.disableSearchDomain?",
	"TimeSyncConfig":               "machine.time.servers? machine.time.disabled? machine.time.bootTimeout?",
	"KubeSpanConfig":               "machine.network.kubespan",
	"CRIBaseRuntimeSpecConfig":     "machine.baseRuntimeSpecOverrides",
	"DiscoveryServiceConfig":       "cluster.discovery",
	"ImageCacheConfig":             "machine.features.imageCache",
	"KubeAPIServerConfig":          "cluster.apiServer cluster.controlPlane.localAPIServerPort?",
	"KubeAdmissionControlConfig":   "cluster.apiServer.admissionControl?",
	"KubeAuditPolicyConfig":        "cluster.apiServer.auditPolicy?",
	"KubeAuthorizerConfig":         "cluster.apiServer.admissionControl?", // odd, but it is what Talos asks
	"KubeControllerManagerConfig":  "cluster.controllerManager machine.controlPlane.controllerManager",
	"KubeCoreDNSConfig":            "cluster.coreDNS",
	"KubeCredentialProviderConfig": "machine.kubelet",
	"KubeFlannelCNIConfig":         "cluster.network",
	"KubeNetworkConfig":            "cluster.network",
	"KubeNodeConfig": `machine.nodeLabels machine.nodeAnnotations machine.nodeTaints machine.kubelet.nodeIP machine.kubelet.registerWithFQDN
		machine.kubelet.skipNodeRegistration cluster.allowSchedulingOnControlPlanes cluster.allowSchedulingOnMasters`,
	"KubePrismConfig":          "machine.features.kubePrism",
	"KubeProxyConfig":          "cluster.proxy",
	"KubeSchedulerConfig":      "cluster.scheduler machine.controlPlane.scheduler",
	"KubeTalosAPIAccessConfig": "machine.features.kubernetesTalosAPIAccess",
	"KubeletConfig":            "machine.kubelet",
}

// hiddenKeys gives, by kind, a key of the main document that Talos accepts beside it and ignores.
var hiddenKeys = map[string]string{
	"KubeAuthorizerConfig": "cluster.apiServer.authorizationConfig",
	"UdevRulesConfig":      "machine.udev.rules",
}

// namespaces gives the kinds that share their names with other kinds, and what such a name is of.
var namespaces = map[string]string{
	"LinkConfig": "link", "BondConfig": "link", "BridgeConfig": "link", "DummyLinkConfig": "link",
	"VLANConfig": "link", "VRFConfig": "link", "VethConfig": "link", "WireguardConfig": "link",
	"Layer2VIPConfig": "shared IP", "HCloudVIPConfig": "shared IP",
	"UserVolumeConfig": "volume", "ExistingVolumeConfig": "volume",
}

// validateConflicts finds what a config says twice, in ways that Talos does not reconcile.
func (d *draft) validateConflicts() {
	var names []setting
	for _, body := range d.documents[1:] {
		document := d.document(body)
		if shapeOf(document.id) == anything {
			continue
		}
		if namespaces[document.id.kind] != "" {
			names = append(names, document.at("name"))
		}
		if peer := document.at("peer.name"); peer.set() {
			names = append(names, peer)
		}
		d.refuseSuperseded(document)
		d.objectToIgnored(document)
	}
	repeats(names, func(name setting) string { return namespaces[name.id.kind] + "/" + name.text() }, func(later, first setting) {
		d.refuse(later.origin, fmt.Sprintf("%s and %s describe the same %s", first.id, later.id, namespaces[later.id.kind]),
			"keep one, and move the settings of the other into it")
	})
}

func (d *draft) refuseSuperseded(document setting) {
	subject, paths := document.id.kind, supersededKeys[document.id.kind]
	refuse := func(subject, path string) {
		path, onlyIfSet := strings.CutSuffix(path, "?")
		key := d.setting(path)
		unset := !key.set() || key.text() == zeroDuration
		if harmless := onlyIfSet && unset; !key.present() || harmless {
			return
		}
		fix := "set it in " + path + " instead, which Roost generates"
		if key.value.patched() {
			fix = fmt.Sprintf("keep either this document or the key at %s", key.origin)
		}
		d.refuse(document.origin, fmt.Sprintf("Talos does not accept %s together with %s", subject, path), fix)
	}
	for path := range strings.FieldsSeq(paths) {
		refuse(subject, path)
	}
	switch {
	case subject == "VolumeConfig" && encrypts(document):
		refuse(subject, "machine.systemDiskEncryption."+strings.ToLower(document.id.name))
	case subject == "ResolverConfig" && document.at("hostDNS").set():
		refuse("ResolverConfig.hostDNS", "machine.features.hostDNS")
	}
}

func (d *draft) objectToIgnored(document setting) {
	if path := hiddenKeys[document.id.kind]; path != "" && d.setting(path).set() {
		d.object(d.setting(path).origin, fmt.Sprintf("Talos ignores %s beside %s", path, document.id.kind),
			fmt.Sprintf("move it into the document at %s, or remove that document", document.origin))
	}
	if document.id.kind != "KubeAuthenticationConfig" || !d.in.ControlPlane {
		return
	}
	// Talos writes the file in any case, but hands it to the API server only with the newer document.
	handedOver := d.documentsOf("KubeAPIServerConfig") != nil || d.setting("cluster.apiServer.extraArgs.authentication-config").set()
	if !handedOver {
		d.object(document.origin, "Talos ignores KubeAuthenticationConfig beside cluster.apiServer, which Roost generates",
			"remove it, and set oidc- arguments or authentication-config in cluster.apiServer.extraArgs")
	}
}
