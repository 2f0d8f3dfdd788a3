package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roostmetal/roost/internal/model/config"
	"github.com/roostmetal/roost/internal/model/fleet"
)

// changeable returns what a rotation or a handover can change in a cluster that keeps its UUID.
func changeable(r Request) []string {
	secrets, exit := r.Cluster.Secrets, cmp.Or(r.Cluster.Exit, &fleet.Exit{})
	return []string{
		string(secrets.Certs.OS.Key), string(secrets.Standby.OS.Key), string(secrets.Certs.Kubernetes.Key), string(secrets.Standby.Kubernetes.Key),
		exit.Endpoint, exit.Discovery, fmt.Sprint(exit.KeepIssuer, r.Detached, r.ImportedImage),
	}
}

// renderHandedOver is config.Render with what differs in a cluster that was imported or is leaving.
func renderHandedOver(r Request, in config.Input) (*config.Rendered, error) {
	exit := cmp.Or(r.Cluster.Exit, &fleet.Exit{})
	var first, last string
	if exit.KeepIssuer && r.ControlPlane {
		first = fmt.Sprintf("cluster: {apiServer: {extraArgs: {service-account-issuer: %q, api-audiences: %[1]q}}}", in.Endpoint)
	}
	switch exit.Discovery {
	case "":
	case fleet.DiscoveryOff:
		last = "cluster: {discovery: {enabled: false, registries: {service: {endpoint: {$patch: delete}}}}}"
	default:
		last = fmt.Sprintf("cluster: {discovery: {enabled: true, registries: {service: {endpoint: %q}}}}", exit.Discovery)
	}
	var around [2][]*config.Patch
	for i, text := range []string{first, last} {
		if text != "" {
			patch, err := config.ParsePatch("the flags of the ejection", []byte(text))
			if err != nil {
				return nil, err
			}
			around[i] = append(around[i], patch)
		}
	}
	in.Patches = slices.Concat(around[0], in.Patches, around[1])
	in.Cluster, in.Endpoint = cmp.Or(r.Cluster.TalosName, in.Cluster), cmp.Or(exit.Endpoint, in.Endpoint)
	if r.Detached {
		in.Link = config.Link{}
	}
	if r.ImportedImage {
		in.Install.KernelArgs = nil
	}
	return config.Render(in)
}
