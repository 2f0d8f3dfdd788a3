// Package template turns Omni cluster templates into resources, and resources back into templates.
//
// It works offline. A template that loads has had its patches merged into a trial config for
// every set and machine; what is left to the server is whether the machines, classes and
// extensions exist. A template that does not load gives Problems: everything that is wrong,
// each with file, line and fix. Files are read only from the allowed directory.
package template

import (
	"cmp"
	"path/filepath"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

type (
	// Problem is one thing wrong with a file: File, Line, Message and Fix.
	Problem = yamlfile.Problem
	// Problems is the error that Load and Parse return. It prints one problem per line.
	Problems = yamlfile.Problems
)

// Options says where a template may read files.
type Options struct {
	// AllowedDir confines the files that a template names, also through symbolic links. A relative
	// path starts at the template's directory. The default ("", "." or "./") is that directory,
	// and the working directory for a file that is found only relative to it.
	AllowedDir string
	// Values fill ${placeholders}, and later layers win. With none, a template is read as it is written.
	Values []Values
}

// Template is a cluster template as resources.
type Template struct {
	// Cluster is the cluster's name.
	Cluster string
	// Resources is in sync order. Patches and manifests hold plain data, never compressed.
	Resources []*resource.Resource
	// Warnings lists what is accepted but may not be meant.
	Warnings Problems

	file    string
	sources map[resource.Ref]source
	// placeholders has the names of the values that were used.
	placeholders []string
}

// source is where a resource was written.
type source struct {
	line    int
	content *content // nil unless the resource carries a patch, manifests or a job
}

// Load reads and checks the template in a file. Its error is Problems.
func Load(path string, opts Options) (*Template, error) {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, readProblems(path, err)
	}
	return parse(path, filepath.Dir(path), data, opts)
}

// Parse is Load for a template that is not in a file, such as standard input. Problems carry
// the given name, and paths in the template start at the working directory.
func Parse(name string, data []byte, opts Options) (*Template, error) {
	return parse(name, ".", data, opts)
}

func parse(name, dir string, data []byte, opts Options) (*Template, error) {
	t := newTranslator(name, newFileReader(dir, opts.AllowedDir))
	t.values = opts.Values
	nodes, _, err := t.parse(name, data)
	if err != nil {
		return nil, err
	}
	t.translate(nodes)
	if len(t.problems) > 0 {
		return nil, t.problems.Sorted()
	}
	for _, layer := range opts.Values {
		t.warnOfMisspeltValues(layer, layer.root, nil)
	}
	t.out.Warnings = t.out.Warnings.Sorted()
	return t.out, nil
}

// Locate returns where the user wrote a resource, for problems that the server reports. With a
// line of the resource's data it returns that line, in the template or in a patch file; with 0,
// the start of the resource. A resource that is not in the template gives the template and 0.
func (t *Template) Locate(resourceType, id string, line int) (file string, fileLine int) {
	from := t.sources[resource.Ref{Type: resourceType, ID: id}]
	if from.content == nil || line <= 0 {
		return t.file, from.line
	}
	return from.content.file, cmp.Or(from.content.sourceLine(line), from.line)
}

// DefaultKubernetes returns a Kubernetes release that suits a Talos release, for a program that
// writes a template. It fails for a Talos that Roost does not manage.
func DefaultKubernetes(talos string) (string, error) {
	release, err := version.Parse(talos)
	if err != nil {
		return "", err
	}
	if err := version.CheckTalos(release); err != nil {
		return "", err
	}
	return version.DefaultKubernetes(release).String(), nil
}
