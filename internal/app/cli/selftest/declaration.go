package selftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/template"
)

const templateName = "(selftest)"

// declaration is the throwaway cluster. It reaches the server as a template, as anyone's would.
type declaration struct {
	name, talos, kubernetes string
	members                 []*machine
	// diskSelector serves until each member has its disk.
	diskSelector string
	patchFiles   []string
	// labelled adds the patch of the patch stage, and cutOff is the machine that gets cutPatch.
	labelled bool
	cutOff   *machine
	cutPatch string
}

// document holds the fields of a template's documents that the test uses.
type document struct {
	Kind        string            `yaml:"kind"`
	Name        string            `yaml:"name,omitempty"`
	Annotations map[string]string `yaml:"annotations,omitempty"`
	Talos       versioned         `yaml:"talos,omitempty"`
	Kubernetes  versioned         `yaml:"kubernetes,omitempty"`
	Machines    []string          `yaml:"machines,omitempty"`
	Install     install           `yaml:"install,omitempty"`
	Patches     []patch           `yaml:"patches,omitempty"`
}

type versioned struct {
	Version string `yaml:"version"`
}

type install struct {
	Disk         string       `yaml:"disk,omitempty"`
	DiskSelector diskSelector `yaml:"diskSelector,omitempty"`
}

type diskSelector struct {
	Serial string `yaml:"serial,omitempty"`
	WWID   string `yaml:"wwid,omitempty"`
}

type patch struct {
	Name   string `yaml:"name"`
	File   string `yaml:"file,omitempty"`
	Inline string `yaml:"inline,omitempty"`
}

func (d declaration) documents() []document {
	cluster := document{Kind: "Cluster", Name: d.name, Talos: versioned{d.talos}, Kubernetes: versioned{d.kubernetes}}
	cluster.Annotations = map[string]string{resource.AnnotationThrowaway: ""}
	for _, file := range d.patchFiles {
		cluster.Patches = append(cluster.Patches, patch{Name: "site", File: file})
	}
	if d.labelled {
		cluster.Patches = append(cluster.Patches, patch{Name: "label", Inline: fmt.Sprintf("machine: {nodeLabels: {%s: %s}}", nodeLabel, d.name)})
	}

	controlPlane, workers := document{Kind: "ControlPlane"}, document{Kind: "Workers"}
	if d.diskSelector != "" {
		rule := map[string]string{resource.AnnotationInstallDisk: d.diskSelector}
		controlPlane.Annotations, workers.Annotations = rule, rule
	}
	var machines []document
	for _, m := range d.members {
		if m.controlPlane {
			controlPlane.Machines = append(controlPlane.Machines, m.id)
		} else {
			workers.Machines = append(workers.Machines, m.id)
		}
		own := document{Kind: "Machine", Name: m.id, Install: m.install()}
		if m == d.cutOff {
			own.Patches = []patch{{Name: "cut-the-link", Inline: d.cutPatch}}
		}
		machines = append(machines, own)
	}
	return append([]document{cluster, controlPlane, workers}, machines...)
}

// selectable matches the serials and WWIDs that are sure to mean themselves in a selector.
var selectable = regexp.MustCompile(`^[\w.:-]+( +[\w.:-]+)*$`)

// install names the machine's disk by something that no other of its disks has.
func (m *machine) install() install {
	identifies := func(attribute func(*disk) string) bool {
		shared := slices.ContainsFunc(m.disks, func(other *disk) bool { return other != m.disk && attribute(other) == attribute(m.disk) })
		return !shared && selectable.MatchString(attribute(m.disk))
	}
	switch {
	case m.disk == nil:
		return install{}
	case identifies((*disk).GetSerial):
		return install{DiskSelector: diskSelector{Serial: m.disk.Serial}}
	case identifies((*disk).GetWwid):
		return install{DiskSelector: diskSelector{WWID: m.disk.Wwid}}
	default:
		return install{Disk: m.disk.LinuxName}
	}
}

func (d declaration) request() (client.ApplyRequest, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	for _, doc := range d.documents() {
		if err := encoder.Encode(doc); err != nil {
			return client.ApplyRequest{}, err
		}
	}
	// The patch files were named on the command line, so they may lie anywhere.
	parsed, err := template.Parse(templateName, text.Bytes(), template.Options{AllowedDir: string(filepath.Separator)})
	if err != nil {
		return client.ApplyRequest{}, withoutOwnLines(err)
	}
	return client.ApplyRequest{Resources: parsed.Resources, PruneCluster: parsed.Cluster}, nil
}

// withoutOwnLines keeps the places of problems in patch files, and drops those in a template that
// the person never sees.
func withoutOwnLines(err error) error {
	problems, _ := errors.AsType[template.Problems](err)
	for i, problem := range problems {
		if problem.File == templateName {
			problems[i].File, problems[i].Line = "", 0
		}
	}
	return err
}

func (t *Test) plan(ctx context.Context) (*client.Plan, error) {
	request, err := t.cluster.request()
	if err != nil {
		return nil, err
	}
	return t.client.Resources().Plan(ctx, request)
}

func (t *Test) sync(ctx context.Context) error {
	request, err := t.cluster.request()
	if err != nil {
		return err
	}
	_, err = t.client.Resources().Apply(ctx, request)
	return err
}

// change is sync for a cluster that exists. It never takes back a machine that someone has removed.
func (t *Test) change(ctx context.Context) error {
	if err := t.intact(ctx); err != nil {
		return err
	}
	return t.sync(ctx)
}

func (t *Test) clusterRef() resource.Ref { return resource.Clusters.Ref(t.cluster.name) }

// A machine's KernelArgs resource outlives its cluster, and may hold arguments that the machine
// needs. So the test adds to it, outside the template, and puts it back as the machine leaves.

// kernelArgument has a dot in its name, so the kernel takes it for an absent module's and ignores it.
func (t *Test) kernelArgument() string { return "roost.selftest=" + t.cluster.name }

// unrecorded makes writes leave a resource's manager as it is.
func unrecorded(ctx context.Context) context.Context { return client.As(ctx, "") }

func (t *Test) addKernelArgument(ctx context.Context) error {
	var request client.ApplyRequest
	for _, m := range t.cluster.members {
		next := resource.KernelArgs.New(m.id, &omni.KernelArgsSpec{})
		if own, err := t.client.Resources().Get(ctx, next.Ref()); err == nil {
			m.ownKernelArgs, next = own, own.Clone()
		} else if !client.IsNotFound(err) {
			return err
		}
		spec := resource.KernelArgs.Spec(next)
		spec.Args = append(spec.Args, t.kernelArgument())
		request.Resources = append(request.Resources, next)
	}
	// Ctrl-C must not leave it unknown whether there is something to put back.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if _, err := t.client.Resources().Apply(unrecorded(ctx), request); err != nil {
		return err
	}
	for _, m := range t.cluster.members {
		m.kernelArgsChanged = true
	}
	return nil
}

// remove starts the removal of the cluster or of a member, and puts back the kernel arguments of
// the machines that leave. It is one transaction: any sooner they would be upgraded again, and any
// later they could be another cluster's.
func (t *Test) remove(ctx context.Context, ref resource.Ref, leaving []*machine) error {
	held, err := t.held(ctx)
	if err != nil {
		return err
	}
	restored := slices.DeleteFunc(slices.Clone(leaving), func(m *machine) bool { return !m.kernelArgsChanged || !held[m.id] })
	request := client.ApplyRequest{Remove: []resource.Ref{ref}}
	for _, m := range restored {
		if m.ownKernelArgs == nil {
			request.Remove = append(request.Remove, resource.KernelArgs.Ref(m.id))
		} else {
			own := m.ownKernelArgs.Clone()
			own.Version = 0 // the stored one has moved on
			request.Resources = append(request.Resources, own)
		}
	}
	if _, err := t.client.Resources().Apply(unrecorded(ctx), request); err != nil {
		return err
	}
	for _, m := range restored {
		m.kernelArgsChanged = false
	}
	return nil
}
