// Package hostfile reads lists of hosts: Roost's own form, a CSV as a spreadsheet saves it, Metal3
// BareMetalHosts and Tinkerbell Hardware.
//
// It goes by content, not by file name, and works offline. Whatever it cannot carry over is named
// in a warning. No message quotes a password.
package hostfile

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/roost"
)

// File is one input. A host and its Secret may be in different ones.
type File struct {
	Name string
	Data []byte
}

// Host is a host, and where it was written.
type Host struct {
	*resource.Resource
	File string
	Line int
}

// reader collects what the files hold.
type reader struct {
	getenv             func(string) string
	hosts              []Host
	objects            []*object
	problems, warnings yamlfile.Problems
	// workflows has what Tinkerbell's Workflows are for.
	workflows map[string]bool
	// repeats counts the further hosts that each warning holds for, by its message.
	repeats map[string]int
}

// Read returns the hosts of all files. Its error is yamlfile.Problems, and lists every mistake.
func Read(files []File, getenv func(string) string) (hosts []Host, warnings yamlfile.Problems, err error) {
	r := &reader{getenv: getenv, repeats: map[string]int{}}
	for _, file := range files {
		r.readFile(file)
	}
	r.readObjects()
	for i, warning := range r.warnings {
		if more := r.repeats[warning.Message]; more > 0 {
			r.warnings[i].Message += fmt.Sprintf(" (here and in %d more)", more)
		}
	}
	if len(r.hosts) == 0 && len(r.problems) == 0 && len(files) > 0 {
		r.refuse(files[0].Name, 0, "found no hosts", "give documents of kind Host, BareMetalHost or Hardware, or a CSV with a row for each host")
	}
	return r.hosts, r.warnings.Sorted(), r.problems.Sorted().Err()
}

var yamlKey = regexp.MustCompile(`(?m)^[ \t{-]*["']?(kind|apiVersion|metadata|bmc|bootMAC)["']?\s*:|\A\s*[{\[]`)

func (r *reader) readFile(file File) {
	text, err := yamlfile.Text(file.Data)
	switch {
	case strings.HasPrefix(string(file.Data), "PK\x03\x04"):
		r.refuse(file.Name, 0, "this is a workbook or an archive", "save the sheet as CSV UTF-8")
		return
	case err == nil && !yamlKey.Match(text):
		r.readTable(file.Name, string(text))
		return
	}
	documents, err := yamlfile.Parse(file.Name, file.Data)
	r.problems = append(r.problems, yamlfile.AsProblems(file.Name, err)...)
	if slices.ContainsFunc(documents, func(d *yaml.Node) bool { return yamlfile.Lookup(d, "metadata", "type") != nil }) {
		r.readResources(file)
		return
	}
	for _, document := range documents {
		r.readDocument(file.Name, document)
	}
}

var hostKinds = []string{"Host", "BareMetalHost", "Hardware"}

func (r *reader) readDocument(file string, node *yaml.Node) {
	items := cmp.Or(yamlfile.Lookup(node, "items"), node)
	switch kind := yamlfile.Lookup(node, "kind"); {
	case items.Kind == yaml.SequenceNode:
		for _, item := range items.Content {
			r.readDocument(file, item)
		}
	case yamlfile.IsNull(kind):
		r.refuse(file, node.Line, "the document has no kind", "add kind: Host")
	case kind.Value == "Host":
		r.readOwn(file, node)
	case !slices.Contains(hostKinds, kind.Value) && !isOtherObject(node, kind.Value):
		r.refuse(file, kind.Line, fmt.Sprintf("%.60q is not a kind of host", kind.Value), "write Host, BareMetalHost or Hardware")
	default:
		r.objects = append(r.objects, newObject(file, node))
	}
}

// isOtherObject tells a Kubernetes object that is only warned of from a misspelt host, which must not be.
func isOtherObject(node *yaml.Node, kind string) bool {
	misspelt := yamlfile.Suggest(kind, hostKinds) != "" && kind != "HardwareData"
	return yamlfile.Lookup(node, "metadata") != nil && !misspelt
}

// readResources takes what `roost get hosts -o yaml` prints.
func (r *reader) readResources(file File) {
	documents, err := resource.Parse(file.Name, file.Data)
	r.problems = append(r.problems, yamlfile.AsProblems(file.Name, err)...)
	for _, document := range documents {
		if document.Type != resource.Hosts.Type {
			r.refuse(file.Name, document.Line(0), document.Ref().String()+" is not a host", "use `roost apply` for it")
			continue
		}
		r.add(file.Name, document.Line(0), document.ID, document.Labels, resource.Hosts.Spec(document.Resource))
	}
}

var (
	bareMAC = regexp.MustCompile(`^[[:xdigit:]]{12}$`)
	arches  = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
)

// add checks what is the same in every form.
func (r *reader) add(file string, line int, name string, labels resource.Labels, spec *roost.HostSpec) {
	if name == "" {
		r.refuse(file, line, "a host has no name", "give it one")
		return
	}
	if at := slices.IndexFunc(r.hosts, func(h Host) bool { return h.ID == name }); at >= 0 {
		r.refuse(file, line, fmt.Sprintf("host %q is also at %s:%d", name, r.hosts[at].File, r.hosts[at].Line), "remove or rename one")
		return
	}
	if text := spec.BootMac; bareMAC.MatchString(text) {
		spec.BootMac = text[:4] + "." + text[4:8] + "." + text[8:]
	}
	if mac, err := net.ParseMAC(spec.BootMac); err == nil {
		spec.BootMac = mac.String()
	} else if spec.BootMac != "" {
		r.refuse(file, line, fmt.Sprintf("the boot MAC of host %q is not a MAC address", name), "write it like 3c:ec:ef:10:20:30, as text")
	}
	if spec.Bmc != nil {
		if _, err := bmcconfig.ParseAddress(spec.Bmc.Address); err != nil {
			r.refuse(file, line, fmt.Sprintf("host %q: %v", name, err), "")
		}
	}
	spec.Arch, spec.Machine, spec.WipeOnRelease = strings.ToLower(spec.Arch), strings.ToLower(spec.Machine), strings.ToLower(spec.WipeOnRelease)
	spec.Arch = cmp.Or(arches[spec.Arch], spec.Arch)
	host := resource.Hosts.New(name, spec)
	host.Labels = labels
	r.hosts = append(r.hosts, Host{host, file, line})
}

func (r *reader) refuse(file string, line int, message, fix string) {
	r.problems = append(r.problems, yamlfile.Problem{File: file, Line: line, Message: message, Fix: fix})
}

// warn gives a warning once, however many hosts it holds for.
func (r *reader) warn(file string, line int, message, fix string) {
	if _, given := r.repeats[message]; given {
		r.repeats[message]++
		return
	}
	r.repeats[message] = 0
	r.warnings = append(r.warnings, yamlfile.Problem{File: file, Line: line, Message: message, Fix: fix})
}

// entry is a host in Roost's own form. A row of a table fills in one too.
type entry struct {
	Kind              string          `yaml:"kind"`
	Name              string          `yaml:"name"`
	Site              string          `yaml:"site"`
	Labels            resource.Labels `yaml:"labels"`
	BMC               bmcEntry        `yaml:"bmc"`
	BootMAC           string          `yaml:"bootMAC"`
	Arch              string          `yaml:"arch"`
	Preset            string          `yaml:"preset"`
	InstallDisk       string          `yaml:"installDisk"`
	ProtectedDisks    []string        `yaml:"protectedDisks"`
	WipeOnRelease     string          `yaml:"wipeOnRelease"`
	KeepOn            bool            `yaml:"keepOn"`
	Paused            bool            `yaml:"paused"`
	Machine           string          `yaml:"machine"`
	AssumeSameMachine bool            `yaml:"assumeSameMachine"`
}

type bmcEntry struct {
	Address     string `yaml:"address"`
	Username    string `yaml:"username"`
	Password    string `yaml:"password"`
	PasswordEnv string `yaml:"passwordEnv"`
	Insecure    bool   `yaml:"insecure"`
	Fingerprint string `yaml:"fingerprint"`
	CA          string `yaml:"ca"`
	LegacyBoot  bool   `yaml:"legacyBoot"`
}

func (r *reader) readOwn(file string, node *yaml.Node) {
	var e entry
	if problems := yamlfile.Decode(file, node, &e); len(problems) > 0 {
		r.problems = append(r.problems, problems...)
		return
	}
	r.addEntry(file, node.Line, e)
}

func (r *reader) addEntry(file string, line int, e entry) {
	spec := &roost.HostSpec{
		Site: e.Site, BootMac: e.BootMAC, Arch: e.Arch, Preset: e.Preset, InstallDisk: e.InstallDisk, ProtectedDisks: e.ProtectedDisks,
		WipeOnRelease: e.WipeOnRelease, KeepOn: e.KeepOn, Paused: e.Paused, Machine: e.Machine, AssumeSameMachine: e.AssumeSameMachine,
	}
	b := e.BMC
	if b.PasswordEnv != "" && b.Password != "" {
		r.refuse(file, line, fmt.Sprintf("host %q has both a password and a variable for it", e.Name), "keep one")
	} else if b.PasswordEnv != "" {
		if b.Password = r.getenv(b.PasswordEnv); b.Password == "" {
			r.refuse(file, line, fmt.Sprintf("the variable that holds the password of host %q is not set", e.Name), "export it")
		}
	}
	if b != (bmcEntry{}) {
		spec.Bmc = &roost.HostSpec_BMC{
			Address: b.Address, Username: b.Username, Password: b.Password, Insecure: b.Insecure, Fingerprint: b.Fingerprint, Ca: b.CA, LegacyBoot: b.LegacyBoot,
		}
	}
	r.add(file, line, e.Name, e.Labels, spec)
}
