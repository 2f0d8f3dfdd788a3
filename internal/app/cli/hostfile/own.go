package hostfile

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/util/yamlfile"
	"github.com/roostmetal/roost/proto/roost"
)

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
