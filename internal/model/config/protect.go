package config

import (
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// The names of the documents that Roost adds for the link. A patch may add others of these kinds.
const (
	kernelLogName    = "roost-kmsg"
	trustedRootsName = "roost-link"
)

const (
	fixIdentity = "remove it: Roost sets the cluster's identity and secrets"
	fixLink     = "remove it: Roost sets it to keep the machine's link"
)

// protectedField is a key of the main document that no patch may set or remove.
type protectedField struct {
	path []string
	fix  string
}

var protectedFields = slices.Concat(
	protect(fixIdentity,
		"machine.token", "machine.ca", "machine.acceptedCAs",
		"cluster.id", "cluster.secret", "cluster.token", "cluster.ca", "cluster.acceptedCAs", "cluster.aggregatorCA",
		"cluster.etcd.ca", "cluster.serviceAccount", "cluster.aescbcEncryptionSecret", "cluster.secretboxEncryptionSecret"),
	protect("remove it: the name is the Cluster's", "cluster.clusterName"),
	protect("remove it: the role is the machine set's", "machine.type"),
	protect("remove it, and list another name for the API server in cluster.apiServer.certSANs", "cluster.controlPlane.endpoint"),
	protect("remove it: Roost picks the installer from the Talos version and systemExtensions", "machine.install.image"),
	protect("list them in the template's systemExtensions", "machine.install.extensions"),
)

func protect(fix string, paths ...string) (protected []protectedField) {
	for _, path := range paths {
		protected = append(protected, protectedField{strings.Split(path, "."), fix})
	}
	return protected
}

var rbacPath = []string{"machine", "features", "rbac"}

// protectedDocuments gives the fix for each document that no patch may add, change or remove.
// An empty name stands for the whole kind.
var protectedDocuments = map[documentID]string{
	{apiVersion, "SideroLinkConfig", ""}:                 fixLink,
	{apiVersion, "EventSinkConfig", ""}:                  fixLink,
	{apiVersion, "KmsgLogConfig", kernelLogName}:         "give yours another name",
	{apiVersion, "TrustedRootsConfig", trustedRootsName}: "give yours another name",
	{apiVersion, "UnattendedInstallConfig", ""}:          "use machine.install",
	{apiVersion, "DiscoveryIdentityConfig", ""}:          fixIdentity,
	{apiVersion, "KubeClusterConfig", ""}:                fixIdentity,
	{apiVersion, "KubeEtcdEncryptionConfig", ""}:         fixIdentity,
	{apiVersion, "KubeAPIServerCAConfig", ""}:            fixIdentity,
	{apiVersion, "KubeAggregatorCAConfig", ""}:           fixIdentity,
}

// checkProtectedNames refuses what names a protected field, whatever config it would meet.
func checkProtectedNames(document patchDocument) (problems yamlfile.Problems) {
	refuse := func(fix string, path ...string) {
		message := describe(document.id, path) + " cannot be patched"
		if v := document.body.at(path...); v != nil {
			problems = append(problems, v.origin.problem(message, fix))
		}
		for _, d := range document.deletions {
			if hasPrefix(d.path, path...) {
				problems = append(problems, d.origin.problem(message, fix))
			}
		}
	}
	if fix, ok := protectedDocuments[document.id]; ok {
		refuse(fix)
	}

	var roles *value
	switch document.id.kind {
	case "":
		for _, field := range protectedFields {
			refuse(field.fix, field.path...)
		}
		// Guides often set rbac: true beside kubernetesTalosAPIAccess, which changes nothing.
		if !document.body.at(rbacPath...).isTrue() {
			refuse("remove it: without it every Talos API client is an administrator", rbacPath...)
		}
		roles = document.body.at("machine", "features", "kubernetesTalosAPIAccess", "allowedRoles")
	case "KubeTalosAPIAccessConfig":
		roles = document.body.at("allowedRoles")
	case "KubeServiceAccountConfig":
		refuse(fixIdentity, "issuer", "privateKey")
	}
	for _, role := range roles.elements() {
		if role.text == "os:admin" || role.text == "os:impersonator" {
			problems = append(problems, role.origin.problem("the role "+role.text+" would give pods the cluster's secrets",
				"use os:reader, os:operator or os:etcd:backup"))
		}
	}
	return problems
}

// lostProtection names a protected field that differs between two main documents. Deleting a
// parent removes one without naming it, so this is asked of the result.
func lostProtection(before, after *value) (path []string, lost bool) {
	for _, field := range protectedFields {
		if !before.at(field.path...).equal(after.at(field.path...)) {
			return field.path, true
		}
	}
	return rbacPath, before.at(rbacPath...).isTrue() && !after.at(rbacPath...).isTrue()
}

func hasPrefix(path []string, prefix ...string) bool {
	return len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix)
}
