package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/auth/access"
	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/roost"
)

const maxHosts = 200

var hostsLink = ui.Link{Text: "BMC hosts", URL: "/hosts"}

// host is a physical server, as its status shows it.
type host struct {
	id string
	*roost.HostStatusSpec
}

func (h host) url(page ...string) string { return at("/hosts", h.id, page...) }

var hostTones = map[fleet.HostPhase]ui.Tone{
	fleet.HostInUse: ui.Good, fleet.HostAvailable: ui.Good, fleet.HostStarting: ui.Busy, fleet.HostWiping: ui.Busy, fleet.HostStopping: ui.Busy,
	fleet.HostParked: ui.Bad, fleet.HostOccupied: ui.Warning, fleet.HostUnknown: ui.Warning,
}

var wipeTones = map[fleet.WipeResult]ui.Tone{fleet.DiskWiped: ui.Good, fleet.DiskZeroed: ui.Good, fleet.DiskPending: ui.Busy, fleet.DiskFailed: ui.Bad}

func (h host) state() state {
	return state{cmp.Or(hostTones[fleet.HostPhase(h.Phase)], ui.Idle), sentenceCase(h.Phase)}
}

func (h host) model() string {
	return strings.TrimSpace(h.Inventory.GetManufacturer() + " " + h.Inventory.GetModel())
}

func hostsPage(v *visit) (screen, error) {
	statuses, term := v.list(resource.HostStatuses.Type, ""), strings.ToLower(v.value("q"))
	var found []host
	for _, r := range statuses {
		h := host{r.ID, resource.HostStatuses.Spec(r)}
		if strings.Contains(strings.ToLower(joined(h.id, h.Site, h.Phase, h.Cluster, h.model(), h.Inventory.GetSerial())), term) {
			found = append(found, h)
		}
	}
	slices.SortFunc(found, func(a, b host) int { return natural(a.id, b.id) })
	return live(hostsLink.Text, hostsView(v, len(statuses), found, directoryOf(v.machines()))), nil
}

func onHost(p func(*visit, host) (screen, error)) page {
	return func(v *visit) (screen, error) {
		status := v.find(resource.HostStatuses.Ref(v.r.PathValue("id")))
		if status == nil {
			return screen{}, missing("host", v.r.PathValue("id"))
		}
		return p(v, host{status.ID, resource.HostStatuses.Spec(status)})
	}
}

func hostPage(v *visit, h host) (screen, error) {
	var declared *resource.Resource
	if v.admin() {
		declared = v.find(resource.Hosts.Ref(h.id))
	}
	story, err := v.API.Metal().Explain(v.ctx, h.id)
	return live(h.id, hostView(v, h, declared, story, directoryOf(v.machines()))), err
}

func hostActionPage(v *visit, h host) (screen, error) {
	q := question{back: ui.Link{Text: h.id, URL: h.url()}, danger: true, typed: h.id}
	power := func(action client.PowerAction) func() (string, error) {
		return func() (string, error) {
			now, err := v.API.Metal().Power(v.ctx, h.id, action, v.checked("force", false))
			return "Its BMC says that the power is " + now + ".", err
		}
	}
	said := func(outcome string, err error) (string, error) { return capital(outcome), err }
	force := ui.Checkbox(ui.Field{Name: "force", Label: "Even if it is a cluster's member, or is being wiped", Hint: "etcd may lose its quorum."}, v.checked("force", false))
	action := v.r.PathValue("action")
	if !strings.HasPrefix(action, "power-") {
		if err := access.Require(v.ctx, access.Admin, "this action on a host"); err != nil {
			return screen{}, err
		}
	}
	switch action {
	case "power-on":
		q.button, q.danger, q.typed, q.do = "Power on", false, "", power(client.PowerOn)
		q.text = "It boots Roost's Talos, unless Talos is installed or the host is paused. It then stays on."
	case "power-off":
		q.button, q.text, q.details, q.do = "Power off", "The power is cut at once.", force, power(client.PowerOff)
	case "power-cycle":
		q.button, q.text, q.details, q.do = "Power-cycle", "The power is cut at once, and then restored.", force, power(client.PowerCycle)
	case "resume":
		q.button, q.danger, q.typed, q.text = "Resume", false, "", "Any wipe is called off, and Roost may use the host again."
		q.do = func() (string, error) { return said(v.API.Metal().Resume(v.ctx, h.id)) }
	case "reimage":
		q.button, q.text = "Reimage", "Its system disk is wiped, and the host is used again."
		q.do = func() (string, error) { return said(v.API.Metal().Wipe(v.ctx, h.id, client.WipeOptions{})) }
	case "decommission":
		q.button, q.text = "Decommission", "Every disk that is not protected is overwritten with zeroes, and the host is retired."
		q.details = ui.Checkbox(ui.Field{Name: "quick", Label: "Erase only partition tables and signatures", Hint: "Quick, but the data can be recovered."}, v.checked("quick", false))
		q.do = func() (string, error) {
			return said(v.API.Metal().Wipe(v.ctx, h.id, client.WipeOptions{Decommission: true, Quick: v.checked("quick", false)}))
		}
	case "delete":
		return v.askToDelete(resource.Hosts.Ref(h.id), "host", "Roost forgets its BMC and password. Its power and disks stay as they are.", hostsLink)
	default:
		return screen{}, missing("action", action)
	}
	if q.title = q.button + " " + h.id + "?"; q.danger && h.Cluster != "" {
		q.text += " Its machine is a member of the cluster `" + h.Cluster + "`."
	}
	return v.ask(q)
}

func editHostPage(v *visit) (screen, error) {
	r, err := v.draft("host", resource.Hosts.New("", &roost.HostSpec{}))
	if err = cmp.Or(err, requireUnowned(r)); err != nil {
		return screen{}, err
	}
	title := choose(r.ID == "", "New host", "Edit "+r.ID)
	presets := v.names(resource.InstallationMediaConfigs.Type, ui.Option{Text: "Plain Talos"})
	return v.submit(title, hostForm(v, title, r, presets), func() (screen, error) {
		labels, err := v.labels(r.Labels)
		if err = cmp.Or(err, v.name(r, v.value("name"))); err != nil {
			return screen{}, err
		}
		r.Labels = labels
		v.readHost(resource.Hosts.Spec(r))
		warnings, err := v.save(r)
		return goTo(hostsLink.URL, "Saved the host %s.%s", r.ID, warnings), err
	})
}

// readHost changes what the form has a field for, and leaves the rest.
func (v *visit) readHost(spec *roost.HostSpec) {
	spec.Site, spec.BootMac, spec.Preset, spec.InstallDisk = v.value("site"), v.value("mac"), v.value("preset"), v.value("disk")
	spec.ProtectedDisks, spec.KeepOn, spec.Paused = lines(strings.ReplaceAll(v.value("protected"), ",", "\n")), v.checked("keep-on", false), v.checked("paused", false)
	bmc := cmp.Or(spec.Bmc, &roost.HostSpec_BMC{})
	bmc.Address, bmc.Username, bmc.Password = v.value("address"), v.value("username"), v.text("password")
	bmc.Fingerprint, bmc.Insecure = v.value("fingerprint"), v.checked("insecure", false)
	spec.Bmc = choose(bmc.Address+bmc.Username+bmc.Password == "", nil, bmc)
}

// overwritePage asks for consent to overwrite disks. Its ID is a host's name, or a machine's ID as
// a wait has it. The form sends back each disk's fingerprint, so the consent is for what it showed.
func overwritePage(v *visit) (screen, error) {
	name := v.r.PathValue("id")
	back := ui.Link{Text: name, URL: at("/machines", name)}
	for _, r := range v.list(resource.HostStatuses.Type, "") {
		if r.ID == name || resource.HostStatuses.Spec(r).Machine == name {
			name, back = r.ID, ui.Link{Text: r.ID, URL: at("/hosts", r.ID)}
			break
		}
	}
	disks, err := v.API.Metal().Disks(v.ctx, name)
	if err != nil {
		return screen{}, err
	}
	disks = slices.DeleteFunc(disks, func(d *client.Disk) bool { return d.State != roost.HostDisk_NEEDS_CONSENT })
	text := "Everything on the disks that you tick may be lost. The consent is used once, and lapses after a week."
	return v.ask(question{
		title: "Overwrite disks of " + name + "?", text: choose(len(disks) == 0, "None of its disks needs consent now.", text),
		button: "Overwrite", back: back, danger: true, typed: name, details: diskChoices(v, disks),
		do: func() (string, error) {
			if !v.r.PostForm.Has("disk") {
				return "", invalid("Tick a disk. Nothing was changed.")
			}
			outcome, err := v.API.Metal().Overwrite(v.ctx, name, v.r.PostForm["disk"]...)
			return outcome + ".", err
		},
	})
}

func diskContents(d *client.Disk) string {
	if d.Unread {
		return "Talos could not read it, so it may hold anything."
	}
	return cmp.Or(joined(d.Contents...), "It was a data disk. Talos recognises nothing on it.")
}
