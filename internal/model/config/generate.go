package config

import "net/url"

// Contracts at which the generated config changes.
const (
	// contractDocuments moves the host name to a document, and makes several switches the default.
	contractDocuments = 12
	// contractNoNetwork leaves out the empty machine.network.
	contractNoNetwork = 13
)

// generate returns the config before any patch. It equals that of `talosctl gen config`, and
// adds the documents of the link. Changing what it returns needs a new renderer version.
func generate(in Input) documents {
	ds := documents{mapping(fields{
		"version": text(apiVersion),
		"debug":   boolean(false),
		"persist": boolean(true),
		"machine": generateMachine(in),
		"cluster": generateCluster(in),
	})}
	add := func(wanted bool, kind string, f fields) {
		if wanted {
			f["apiVersion"], f["kind"] = text(apiVersion), text(kind)
			ds = append(ds, mapping(f))
		}
	}
	link := in.Link
	add(in.Contract >= contractDocuments, "HostnameConfig", fields{"auto": text("stable")})
	add(link.APIURL != "", "SideroLinkConfig", fields{"apiUrl": text(link.APIURL)})
	add(link.EventSink != "", "EventSinkConfig", fields{"endpoint": text(link.EventSink)})
	add(link.KernelLog != "", "KmsgLogConfig", fields{"name": text(kernelLogName), "url": text(link.KernelLog)})
	add(link.TrustedRoots != "", "TrustedRootsConfig", fields{"name": text(trustedRootsName), "certificates": text(link.TrustedRoots)})
	return ds
}

func generateMachine(in Input) *value {
	role := "worker"
	if in.ControlPlane {
		role = "controlplane"
	}
	legacyTrue := when(in.Contract < contractDocuments, boolean(true))
	return mapping(fields{
		"type":        text(role),
		"token":       text(in.Secrets.Trustd.Token),
		"ca":          keyPair(in.Secrets.Certs.OS, in.ControlPlane),
		"acceptedCAs": acceptedCAs(in.Secrets.Standby.OS),
		"certSANs":    list(),
		"network":     when(in.Contract < contractNoNetwork, mapping(nil)),
		"kubelet": mapping(fields{
			"image":                               text("ghcr.io/siderolabs/kubelet:" + in.Kubernetes.Kubelet.Tag()),
			"defaultRuntimeSeccompProfileEnabled": boolean(true),
			"disableManifestsDirectory":           boolean(true),
		}),
		"install": mapping(fields{
			"disk":              optionalText(in.Install.Disk),
			"image":             optionalText(in.Install.Image),
			"wipe":              boolean(false),
			"grubUseUKICmdline": when(in.Contract >= contractDocuments, boolean(true)),
		}),
		"features": mapping(fields{
			"rbac":                 legacyTrue,
			"stableHostname":       legacyTrue,
			"apidCheckExtKeyUsage": legacyTrue,
			"diskQuotaSupport":     boolean(true),
			"kubePrism":            mapping(fields{"enabled": boolean(true), "port": number(7445)}),
			"hostDNS":              mapping(fields{"enabled": boolean(true), "forwardKubeDNSToHost": boolean(true)}),
		}),
		"nodeLabels": when(in.ControlPlane, mapping(fields{"node.kubernetes.io/exclude-from-external-load-balancers": text("")})),
	})
}

func generateCluster(in Input) *value {
	secrets := in.Secrets
	cluster := fields{
		"id":           text(secrets.Cluster.ID),
		"secret":       text(secrets.Cluster.Secret),
		"clusterName":  text(in.Cluster),
		"token":        text(secrets.Kubernetes.BootstrapToken),
		"ca":           keyPair(secrets.Certs.Kubernetes, in.ControlPlane),
		"acceptedCAs":  acceptedCAs(secrets.Standby.Kubernetes),
		"controlPlane": mapping(fields{"endpoint": text(in.Endpoint)}),
		"network": mapping(fields{
			"dnsDomain":      text("cluster.local"),
			"podSubnets":     textList("10.244.0.0/16"),
			"serviceSubnets": textList("10.96.0.0/12"),
		}),
		"discovery": mapping(fields{
			"enabled": boolean(true),
			"registries": mapping(fields{
				"kubernetes": mapping(fields{"disabled": boolean(true)}),
				"service":    mapping(fields{"endpoint": optionalText(in.DiscoveryEndpoint)}),
			}),
		}),
	}
	if !in.ControlPlane {
		return mapping(cluster)
	}
	cluster["secretboxEncryptionSecret"] = optionalText(secrets.Kubernetes.SecretboxEncryptionSecret)
	cluster["aescbcEncryptionSecret"] = optionalText(secrets.Kubernetes.AESCBCEncryptionSecret)
	cluster["aggregatorCA"] = keyPair(secrets.Certs.Aggregator, true)
	cluster["serviceAccount"] = mapping(fields{"key": text(secrets.Certs.ServiceAccount.Key.base64())})
	cluster["etcd"] = mapping(fields{"ca": keyPair(secrets.Certs.Etcd, true)})
	cluster["apiServer"] = generateAPIServer(in)
	cluster["controllerManager"] = mapping(fields{"image": text("registry.k8s.io/kube-controller-manager:" + in.Kubernetes.ControllerManager.Tag())})
	cluster["scheduler"] = mapping(fields{"image": text("registry.k8s.io/kube-scheduler:" + in.Kubernetes.Scheduler.Tag())})
	cluster["proxy"] = mapping(fields{"image": text("registry.k8s.io/kube-proxy:" + in.Kubernetes.Proxy.Tag())})
	return mapping(cluster)
}

func generateAPIServer(in Input) *value {
	podSecurity := mapping(fields{
		"apiVersion": text("pod-security.admission.config.k8s.io/v1alpha1"),
		"kind":       text("PodSecurityConfiguration"),
		"defaults": mapping(fields{
			"enforce": text("baseline"), "enforce-version": text("latest"),
			"audit": text("restricted"), "audit-version": text("latest"),
			"warn": text("restricted"), "warn-version": text("latest"),
		}),
		"exemptions": mapping(fields{"namespaces": textList("kube-system"), "runtimeClasses": list(), "usernames": list()}),
	})
	server := fields{
		"image":            text("registry.k8s.io/kube-apiserver:" + in.Kubernetes.APIServer.Tag()),
		"admissionControl": list(mapping(fields{"name": text("PodSecurity"), "configuration": podSecurity})),
		"auditPolicy": mapping(fields{
			"apiVersion": text("audit.k8s.io/v1"),
			"kind":       text("Policy"),
			"rules":      list(mapping(fields{"level": text("Metadata")})),
		}),
	}
	if endpoint, err := url.Parse(in.Endpoint); err == nil && in.Contract < contractDocuments {
		server["certSANs"] = textList(endpoint.Hostname())
		server["disablePodSecurityPolicy"] = boolean(true)
	}
	return mapping(server)
}

func keyPair(pair KeyPair, withKey bool) *value {
	if !withKey {
		pair.Key = nil
	}
	return mapping(fields{"crt": text(pair.Certificate.base64()), "key": text(pair.Key.base64())})
}
