package factory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const (
	catalogueLife = 15 * time.Minute
	maxLists      = 256
)

type cachedList struct {
	json []byte
	read time.Time
}

// list reads one of the catalogue's lists. An old copy is better than none.
func list[T any](ctx context.Context, f *Factory, what, path string) (items []T, err error) {
	kept, have := f.lists.Get(path)
	if !have || time.Since(kept.read) > catalogueLife {
		reply, err := f.call(ctx, http.MethodGet, nil, path)
		if err == nil && json.Unmarshal(reply, &items) != nil {
			items, err = nil, f.strange("a list of "+what)
		}
		if err == nil {
			f.lists.Add(path, cachedList{reply, time.Now()})
			return items, nil
		}
		if !have || !errors.Is(err, ErrUnavailable) {
			return nil, err
		}
	}
	err = json.Unmarshal(kept.json, &items)
	return items, err
}

// Versions returns the Talos releases that the factory has and Roost manages.
func (f *Factory) Versions(ctx context.Context) ([]version.Version, error) {
	tags, err := list[string](ctx, f, "versions", "versions")
	if err != nil {
		return nil, err
	}
	var versions []version.Version
	for _, tag := range tags {
		if v, err := version.Parse(tag); err == nil && version.CheckTalos(v) == nil {
			versions = append(versions, v)
		}
	}
	return versions, nil
}

// Latest returns the release for media that name none: the newest that is not a pre-release.
func Latest(releases []version.Version) (version.Version, error) {
	stable := slices.DeleteFunc(slices.Clone(releases), func(v version.Version) bool { return strings.Contains(v.String(), "-") })
	if len(stable) == 0 {
		return version.Version{}, errors.New("the image factory has no stable Talos release that Roost manages; name a version")
	}
	return slices.MaxFunc(stable, version.Version.Compare), nil
}

// entry is an extension or an overlay.
type entry struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

// find returns the entries with these names from a release's list of a kind.
func (f *Factory) find(ctx context.Context, talos version.Version, kind string, wanted []string) ([]entry, error) {
	entries, err := list[entry](ctx, f, kind+"s", fmt.Sprintf("version/%s/%ss/official", talos.Tag(), kind))
	if errors.Is(err, errNotFound) {
		return nil, fmt.Errorf("%s has no Talos %s; `roost get talosversions` lists its releases", f.URL(), talos.Tag())
	} else if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	var found []entry
	for _, name := range wanted {
		at := slices.Index(names, name)
		if present, renamed := presentNames[name]; at < 0 && renamed {
			at = slices.Index(names, present)
		}
		if at >= 0 {
			found = append(found, entries[at])
		} else if likely := yamlfile.Suggest(name, names); likely != "" {
			return nil, fmt.Errorf("there is no %s %s for Talos %s; did you mean %s?", kind, name, talos.Tag(), likely)
		} else {
			return nil, fmt.Errorf("there is no %s %s for Talos %s", kind, name, talos.Tag())
		}
	}
	return found, nil
}

// presentNames maps the former names of extensions to those that the factory tries when a release
// does not list the former one. It is the factory's own table, so a schematic keeps the name that
// was asked for, and its ID.
var presentNames = map[string]string{
	"siderolabs/amdgpu-firmware":                "siderolabs/amdgpu",
	"siderolabs/gasket":                         "siderolabs/gasket-driver",
	"siderolabs/i915-ucode":                     "siderolabs/i915",
	"siderolabs/nonfree-kmod-nvidia":            "siderolabs/nonfree-kmod-nvidia-lts",
	"siderolabs/nvidia-container-toolkit":       "siderolabs/nvidia-container-toolkit-lts",
	"siderolabs/nvidia-fabricmanager":           "siderolabs/nvidia-fabric-manager-lts",
	"siderolabs/nvidia-open-gpu-kernel-modules": "siderolabs/nvidia-open-gpu-kernel-modules-lts",
	"siderolabs/talos-vmtoolsd":                 "siderolabs/vmtoolsd-guest-agent",
	"siderolabs/usb-modem":                      "siderolabs/usb-modem-drivers",
	"siderolabs/v4l-uvc":                        "siderolabs/v4l-uvc-drivers",
	"siderolabs/xe-guest-utilities":             "siderolabs/xen-guest-agent",
}
