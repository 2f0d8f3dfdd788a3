// Package kubeconfig writes the files that kubectl reads. It knows only the keys that Roost uses.
package kubeconfig

import (
	"bytes"
	"encoding/base64"
	"errors"

	"go.yaml.in/yaml/v3"
)

// ExecAPIVersion is that of the exchange between kubectl and an exec credential.
const ExecAPIVersion = "client.authentication.k8s.io/v1"

// File is a kubeconfig.
type File struct {
	APIVersion     string         `yaml:"apiVersion"`
	Kind           string         `yaml:"kind"`
	Clusters       []NamedCluster `yaml:"clusters"`
	Users          []NamedUser    `yaml:"users"`
	Contexts       []NamedContext `yaml:"contexts"`
	CurrentContext string         `yaml:"current-context"`
}

// NamedCluster is an entry of a file.
type NamedCluster struct {
	Name    string  `yaml:"name"`
	Cluster Cluster `yaml:"cluster"`
}

// Cluster is where an API is.
type Cluster struct {
	Server     string `yaml:"server"`
	CA         Base64 `yaml:"certificate-authority-data,omitempty"`
	ServerName string `yaml:"tls-server-name,omitempty"`
}

// NamedUser is an entry of a file.
type NamedUser struct {
	Name string `yaml:"name"`
	User User   `yaml:"user"`
}

// User is one way to sign in.
type User struct {
	Token       string `yaml:"token,omitempty"`
	Certificate Base64 `yaml:"client-certificate-data,omitempty"`
	Key         Base64 `yaml:"client-key-data,omitempty"`
	Exec        *Exec  `yaml:"exec,omitempty"`
}

// Exec is a command that prints a token.
type Exec struct {
	APIVersion         string   `yaml:"apiVersion"`
	Command            string   `yaml:"command"`
	Args               []string `yaml:"args"`
	InstallHint        string   `yaml:"installHint"`
	InteractiveMode    string   `yaml:"interactiveMode"`
	ProvideClusterInfo bool     `yaml:"provideClusterInfo"`
}

// NamedContext is an entry of a file.
type NamedContext struct {
	Name    string `yaml:"name"`
	Context struct {
		Cluster   string `yaml:"cluster"`
		User      string `yaml:"user"`
		Namespace string `yaml:"namespace"`
	} `yaml:"context"`
}

// Base64 is the encoded form of PEM text.
type Base64 string

// Encode returns PEM text as a file holds it.
func Encode(pem []byte) Base64 { return Base64(base64.StdEncoding.EncodeToString(pem)) }

// New returns a file with one user and no cluster yet.
func New(userName string, user User) *File {
	return &File{APIVersion: "v1", Kind: "Config", Users: []NamedUser{{userName, user}}}
}

// Add adds a cluster, and a context of the same name. The first is the current one.
func (f *File) Add(name string, cluster Cluster) {
	context := NamedContext{Name: name}
	context.Context.Cluster, context.Context.User, context.Context.Namespace = name, f.Users[0].Name, "default"
	f.Clusters, f.Contexts = append(f.Clusters, NamedCluster{name, cluster}), append(f.Contexts, context)
	f.CurrentContext = f.Contexts[0].Name
}

// Marshal returns the file's text.
func (f *File) Marshal() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(f), encoder.Close())
	return out.Bytes(), err
}
