package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/util/yamlfile"
)

// Existing is the config of a running machine, read as a patch would be, without the documents
// of its link.
type Existing struct {
	Cluster, Endpoint, Installer string
	ControlPlane                 bool
	// Link is where the documents that were left out lead.
	Link Link

	documents documents
}

// ReadExisting reads a whole config. Its error is yamlfile.Problems.
func ReadExisting(name string, data []byte) (*Existing, error) {
	nodes, err := yamlfile.Parse(name, escapeReferences(data))
	if err != nil {
		return nil, err
	}
	e, r := &Existing{}, &patchReader{patch: &Patch{Name: name}}
	for _, node := range nodes {
		switch document, ok := r.document(node); {
		case !ok || document.body == nil:
		case document.id.kind == "":
			e.documents = slices.Insert(e.documents, 0, document.body)
		case document.id.kind == "SideroLinkConfig":
			e.Link.APIURL = document.body.at("apiUrl").str()
		case document.id.kind == "EventSinkConfig":
			e.Link.EventSink = document.body.at("endpoint").str()
		case document.id.name == "" || protectedDocuments[document.id] == "":
			e.documents = append(e.documents, document.body)
		}
	}
	if len(r.problems) > 0 {
		return nil, r.problems.Sorted()
	}
	if e.documents.index(documentID{}) != 0 {
		return nil, yamlfile.Problems{{File: name, Message: "the config has no v1alpha1 document", Fix: "name only machines that are in the cluster"}}
	}
	main := e.documents[0]
	e.Cluster, e.Endpoint = main.at("cluster", "clusterName").str(), main.at("cluster", "controlPlane", "endpoint").str()
	e.Installer, e.ControlPlane = main.at("machine", "install", "image").str(), main.at("machine", "type").str() != "worker"
	return e, nil
}

// escapeReferences keeps text that only looks like the name of a secret as it is.
func escapeReferences(data []byte) []byte {
	return []byte(strings.ReplaceAll(string(data), referenceStart, "$"+referenceStart))
}

// Bytes returns the config without its link.
func (e *Existing) Bytes() []byte { return e.documents.encode() }

// Secrets returns the bundle that a control plane's config was made from.
func (e *Existing) Secrets() (*Secrets, error) {
	machine, cluster := e.documents[0].at("machine"), e.documents[0].at("cluster")
	bundle := mapping(fields{
		"cluster": mapping(fields{"id": cluster.at("id"), "secret": cluster.at("secret")}),
		"secrets": mapping(fields{
			"bootstraptoken":            cluster.at("token"),
			"aescbcencryptionsecret":    cluster.at("aescbcEncryptionSecret"),
			"secretboxencryptionsecret": cluster.at("secretboxEncryptionSecret"),
		}),
		"trustdinfo": mapping(fields{"token": machine.at("token")}),
		"certs": mapping(fields{
			"etcd": cluster.at("etcd", "ca"), "k8s": cluster.at("ca"), "k8saggregator": cluster.at("aggregatorCA"),
			"k8sserviceaccount": cluster.at("serviceAccount"), "os": machine.at("ca"),
		}),
	})
	secrets, err := ParseSecrets(documents{bundle}.encode())
	if err != nil {
		return nil, fmt.Errorf("its config lacks some of the cluster's secrets: %s", yamlfile.AsProblems("", err)[0].Message)
	}
	return secrets, nil
}

// Issuer returns the issuer of service account tokens on a control plane.
func (e *Existing) Issuer() string {
	if own := e.documents[0].at("cluster", "apiServer", "extraArgs", "service-account-issuer"); own != nil {
		return append(slices.Clip(own.items), own)[0].text
	}
	return e.Endpoint
}

// Facts returns the facts of the config without its link.
func (e *Existing) Facts() *Facts { return e.documents.facts(0) }
