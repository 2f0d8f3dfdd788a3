package web

import (
	"cmp"
	"slices"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/roost"
)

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
