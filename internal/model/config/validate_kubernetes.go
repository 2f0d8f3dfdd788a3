package config

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

var controlPlaneKinds = strings.Fields(`KubeAPIServerConfig KubeAdmissionControlConfig KubeAuditPolicyConfig KubeAuthenticationConfig
	KubeAuthorizerConfig KubeControllerManagerConfig KubeCoreDNSConfig KubeFlannelCNIConfig KubeProxyConfig KubeSchedulerConfig
	KubeServiceAccountConfig KubeTalosAPIAccessConfig`)

// validateRole keeps from workers what only control planes may have.
func (d *draft) validateRole() {
	if d.in.ControlPlane {
		return
	}
	const fault, fix = "is not allowed on a worker", "move it to a ControlPlane patch, since patches of the Cluster reach workers too"
	etcd, access := d.setting("cluster.etcd"), d.setting("machine.features.kubernetesTalosAPIAccess")
	etcd.refuseIf(etcd.present(), fault, fix)
	access.refuseIf(access.at("enabled").isTrue(), fault, fix)
	for _, device := range d.setting("machine.network.interfaces").items() {
		for _, holder := range append(device.at("vlans").items(), device) {
			if vip := holder.at("vip"); vip.present() {
				d.refuse(vip.origin, "a shared IP (vip) "+fault, fix)
			}
		}
	}
	for _, body := range d.documents[1:] {
		document := d.document(body)
		document.refuseIf(slices.Contains(controlPlaneKinds, document.id.kind), fault, fix)
	}
}

var dnsName = regexp.MustCompile(`^\w[\w-]{0,62}(\.\w[\w-]{0,62})*[._]?$`)

func isDNSName(name string) bool {
	return dnsName.MatchString(name) && len(name)-strings.Count(name, ".") <= 255
}

// validateCluster judges what the main document says of Kubernetes.
func (d *draft) validateCluster() {
	cluster, machine := d.setting("cluster"), d.setting("machine")
	if d.in.ControlPlane {
		validateCNI(cluster.at("network.cni"))
		if port := cluster.at("controlPlane.localAPIServerPort"); port.set() && port.number() != 6443 {
			d.warn(port.origin, "Roost relays the Kubernetes API to port 6443, so it will not reach an API server on another port", "remove localAPIServerPort")
		}
	}
	domain := cluster.at("network.dnsDomain")
	domain.refuseIf(domain.set() && domain.readable() && !isDNSName(domain.text()), "is not a DNS name", "write it as cluster.local")
	cloud := cluster.at("externalCloudProvider")
	cloud.refuseIf(cloud.at("manifests").set() && !cloud.at("enabled").isTrue(), "has manifests but is not enabled", "add enabled: true")
	validateDownloads(cloud.at("manifests"))

	etcd := cluster.at("etcd")
	etcd.at("subnet").refuseIf(etcd.at("subnet").set() && etcd.at("advertisedSubnets").set(), "cannot stand beside advertisedSubnets", "keep advertisedSubnets")
	if service := cluster.at("discovery.registries.service"); cluster.at("discovery.enabled").isTrue() && !service.at("disabled").isTrue() {
		service.at("endpoint").refusePath()
	}
	if cluster.at("apiServer.authorizationConfig").present() {
		refuseArguments(cluster.at("apiServer.extraArgs"), "cannot stand beside authorizationConfig", "keep one of the two", "authorization-mode", "authorization-webhook-")
	}
	for _, component := range []string{"apiServer", "controllerManager", "scheduler"} {
		validateResources(cluster.key(component).at("resources"))
	}
	validateInlineManifests(cluster.at("inlineManifests").items())

	validateNode(machine.at("nodeLabels"), machine.at("nodeAnnotations"), machine.at("nodeTaints"))
	validateKubeletSettings(machine.at("kubelet.extraConfig"))
	if access := machine.at("features.kubernetesTalosAPIAccess"); access.at("enabled").isTrue() {
		validateRoles(access.at("allowedRoles"))
	}
}

func validateCNI(cni setting) {
	if !cni.present() {
		return
	}
	name, urls, flannel := cni.at("name").text(), cni.at("urls"), cni.at("flannel")
	tunesFlannel := flannel.at("extraArgs").set() || flannel.at("kubeNetworkPoliciesEnabled").isTrue()
	switch {
	case name == "":
		cni.refuse("has no name", "add name: flannel, custom or none")
	case name != CNICustom && urls.set():
		urls.refuse("needs name: custom", "set that name, or remove the URLs")
	case name != CNIFlannel && tunesFlannel:
		flannel.refuse("needs name: flannel", "set that name, or remove it")
	case name == CNICustom && !urls.set():
		cni.draft.warn(cni.origin, "the custom CNI has no urls, so Talos installs none", "add urls, or use name: none")
	}
	validateDownloads(urls)
}

func validateDownloads(urls setting) {
	for _, item := range urls.items() {
		item.require()
		item.mustBe("a URL with a host, and with no port outside 1 to 65535", "write it as https://example.com/manifest.yaml", func(text string) bool {
			u, err := url.ParseRequestURI(text)
			if err != nil || u.Hostname() == "" {
				return false
			}
			portInRange := magnitude(u.Port()) >= 1 && magnitude(u.Port()) <= 65535
			return u.Port() == "" || portInRange
		})
	}
}

func validateInlineManifests(manifests []setting) {
	name := func(manifest setting) string { return manifest.value.at("name").str() }
	for _, manifest := range manifests {
		manifest.refuseIf(strings.TrimSpace(name(manifest)) == "", "has an item with no name", "add name")
	}
	repeats(manifests, name, func(later, first setting) {
		later.draft.refuse(later.origin, fmt.Sprintf("the inline manifest %s is already defined at %s", yamlfile.QuoteKey(name(later)), first.origin),
			"rename one, or first remove the other with $patch: delete, since lists are appended")
	})
}

// refuseArguments refuses extra arguments by name, or by a start that ends in a hyphen.
func refuseArguments(args setting, fault, fix string, names ...string) {
	for _, key := range args.keys() {
		denied := slices.ContainsFunc(names, func(name string) bool {
			ofFamily := strings.HasSuffix(name, "-") && strings.HasPrefix(key, name)
			return key == name || ofFamily
		})
		args.key(key).refuseIf(denied, fault, fix)
	}
}

func validateResources(resources setting) {
	for _, amounts := range []setting{resources.at("requests"), resources.at("limits")} {
		for _, name := range amounts.keys() {
			amounts.key(name).refuseIf(name != "cpu" && name != "memory", "is not a resource that Talos sets", "use cpu and memory only")
		}
	}
}

func validateRoles(roles setting) {
	known := knownTo(roles.draft.in.Talos, []string{"os:reader", "os:operator", "os:etcd:backup", "os:image:verifier@13", "os:meta:writer@13"})
	for _, role := range roles.items() {
		role.refuseIf(role.readable() && !slices.Contains(known, role.text()), "has an unknown role", yamlfile.KeyFix(role.value.text, known))
	}
}

// validateImages looks at patches that pin a Kubernetes image, and with it a version.
func (d *draft) validateImages() {
	var images []setting
	for _, component := range []string{"machine.kubelet", "cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "cluster.proxy"} {
		images = append(images, d.setting(component).at("image"))
	}
	for _, kind := range []string{"KubeletConfig", "KubeAPIServerConfig", "KubeControllerManagerConfig", "KubeSchedulerConfig", "KubeProxyConfig"} {
		for _, document := range d.documentsOf(kind) {
			images = append(images, document.at("image"))
		}
	}
	oldest, newest, known := version.KubernetesRange(d.in.Talos)
	for _, image := range images {
		if !image.value.patched() || !image.set() {
			continue
		}
		reference, _, _ := strings.Cut(image.value.text, "@")
		tag, err := version.Parse(reference[strings.LastIndex(reference, ":")+1:])
		outOfRange := tag.Minor < oldest || tag.Minor > newest
		if err == nil && known && outOfRange {
			image.refuse(fmt.Sprintf("is Kubernetes %s, and Talos 1.%d runs 1.%d to 1.%d", tag, d.in.Talos.Minor, oldest, newest),
				"choose a tag in that range, or remove the image")
			continue
		}
		d.warn(image.origin, image.String()+" is pinned, so it will not follow the cluster's Kubernetes version",
			"to pull from elsewhere, use a registry mirror instead")
	}
}

var annotationsOfTalos = []string{"talos.dev/owned-labels", "talos.dev/owned-annotations", "talos.dev/owned-taints"}

func validateNode(labels, annotations, taints setting) {
	for _, section := range []setting{labels, annotations, taints} {
		for _, name := range section.keys() {
			section.key(name).refuseIf(!isKubernetesName(name), "is not a valid Kubernetes name", fixKubernetesName+", after an optional domain in lower case and /")
		}
	}
	checkValue := func(s setting, value string) {
		s.refuseIf(len(validation.IsValidLabelValue(value)) > 0, "has a value that is not valid in Kubernetes", fixKubernetesName)
	}
	for _, name := range labels.keys() {
		checkValue(labels.key(name), labels.key(name).text())
	}
	for _, name := range taints.keys() {
		taint := taints.key(name)
		value, effect, both := strings.Cut(taint.text(), ":")
		if !both {
			value, effect = "", value
		}
		checkValue(taint, value)
		taint.refuseIf(!slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect), "has no valid effect",
			"end it with NoSchedule, PreferNoSchedule or NoExecute, as in true:NoSchedule")
	}
	size := 0
	for _, name := range annotations.keys() {
		annotations.key(name).refuseIf(slices.Contains(annotationsOfTalos, name), "is Talos's own", "remove it")
		size += len(name) + len(annotations.key(name).text())
	}
	annotations.refuseIf(size > 256<<10, "holds more than 256 KiB", "keep large content in a ConfigMap")
}

// kubeletFieldsOfTalos are the keys of the kubelet's configuration that Talos keeps for itself.
var kubeletFieldsOfTalos = []string{
	"apiVersion", "authentication", "authorization", "cgroupRoot", "kind", "kubeletCgroups", "port",
	"protectKernelDefaults", "resolvConf", "rotateCertificates", "systemCgroups", "staticPodPath", "seccompDefault",
}

func validateKubeletSettings(settings setting) {
	for _, name := range settings.keys() {
		if slices.Contains(kubeletFieldsOfTalos, name) {
			settings.draft.refuse(settings.key(name).origin, fmt.Sprintf("Talos does not let %s set %s", settings, name), "remove it")
		}
	}
}

// The rest judges the documents to which Talos 1.14 moves Kubernetes. A patch can use one once it
// has deleted the section that Roost generates.

func validateKubeletDocument(kubelet setting) {
	kubelet.at("image").require()
	validateKubeletSettings(kubelet.at("config"))
}

func isDisabled(component setting) bool {
	return component.at("enabled").present() && !component.at("enabled").isTrue()
}

func validateComponentDocument(component setting) {
	if !isDisabled(component) {
		component.at("image").require()
		validateResources(component.at("resources"))
	}
}

func validateAPIServerDocument(server setting) {
	validateComponentDocument(server)
	const fault = "is Talos's to set"
	refuseArguments(server.at("extraArgs"), fault, "use KubeAuthenticationConfig", "anonymous-auth", "authentication-config", "oidc-")
	refuseArguments(server.at("extraArgs"), fault, "use KubeAuthorizerConfig", "authorization-config", "authorization-mode", "authorization-webhook-")
}

func validateProxyDocument(proxy setting) {
	validateComponentDocument(proxy)
	if !isDisabled(proxy) {
		proxy.at("mode").mustBeOneOf("nftables", "iptables", "ipvs")
	}
}

func validateAuthorizerDocument(authorizer setting) {
	if authorizer.at("type").text() == "Webhook" {
		authorizer.at("webhook").require()
	}
}

func validateClusterNetwork(network setting) {
	pods, services := network.at("podSubnets"), network.at("serviceSubnets")
	network.refuseIf(len(pods.items()) != len(services.items()), "has unequal numbers of pod and service subnets", "give each family one of each")
	for _, subnets := range []setting{pods, services} {
		family := func(subnet setting) string { return fmt.Sprint(subnet.network().Addr().BitLen()) }
		repeats(subnets.items(), family, func(later, _ setting) { later.refuse("has two of one family", "keep one for IPv4 and one for IPv6") })
	}
	const leastHostBits, mostServiceBits, mostNodeBits = 4, 20, 16
	for _, subnet := range services.items() {
		prefix := subnet.network()
		subnet.refuseLengthOutside(prefix.Addr().BitLen()-mostServiceBits, prefix.Addr().BitLen()-leastHostBits)
	}
	for _, subnet := range pods.items() {
		address := subnet.network().Addr()
		perNode := int(cmp.Or(network.at("nodeCIDRMaskSizeIPv4").number(), 24))
		if address.Is6() {
			perNode = int(cmp.Or(network.at("nodeCIDRMaskSizeIPv6").number(), 64))
		}
		subnet.refuseLengthOutside(max(perNode-mostNodeBits, 0), min(perNode, address.BitLen()-leastHostBits))
	}
}

func (s setting) refuseLengthOutside(shortest, longest int) {
	length := s.network().Bits()
	s.refuseIf(length < shortest || length > longest, "has a subnet that is too large or too small", fmt.Sprintf("use a length from /%d to /%d", shortest, longest))
}
