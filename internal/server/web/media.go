package web

import (
	"cmp"
	"strings"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/internal/driver/factory"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/model/media"
	"github.com/roostmetal/roost/internal/model/version"
	"github.com/roostmetal/roost/internal/server/web/ui"
	"github.com/roostmetal/roost/proto/omni"
)

var (
	mediaLink = ui.Link{Text: "Installation media", URL: "/media"}

	architectures = []ui.Option{{Value: "AMD64", Text: "amd64"}, {Value: "ARM64", Text: "arm64"}}
	tunnelModes   = []ui.Option{
		{Value: "UNSET", Text: "The server's default"}, {Value: "DISABLED", Text: "WireGuard over UDP"},
		{Value: "ENABLED", Text: "Tunnel over the TLS port"},
	}
)

// checks is what is wrong with a preset, or doubtful.
type checks struct {
	wrong    error
	warnings []string
}

func presetsPage(v *visit) (screen, error) {
	return live(mediaLink.Text, presetsView(v, v.list(resource.InstallationMediaConfigs.Type, ""))), nil
}

func presetPage(v *visit) (screen, error) {
	r, err := v.draft("preset", resource.InstallationMediaConfigs.New("", &client.Preset{Architecture: omni.InstallationMediaConfigSpec_AMD64}))
	if err = cmp.Or(err, requireUnowned(r)); err != nil {
		return screen{}, err
	}
	preset, title := resource.InstallationMediaConfigs.Spec(r), choose(r.ID == "", "New boot media", "Edit "+r.ID)
	var found checks
	if v.posted() {
		found.wrong = v.readPreset(preset)
	}
	if preset.JoinToken != "" && !v.admin() {
		found.wrong = invalid("This preset names a join token, so only an Admin can change it.")
	}
	if found.wrong == nil {
		found = v.check(preset)
	}
	return v.submit(title, presetForm(v, title, r, found, v.tokenOptions(), v.releases()), func() (screen, error) {
		if err := cmp.Or(found.wrong, v.name(r, v.value("name"))); err != nil {
			return screen{}, err
		}
		_, err := v.save(r) // its warnings are those that the form showed
		return goTo(mediaLink.URL, "Saved the preset %s. %s", r.ID, choose(v.admin(), "Its images are under Download.", "An Admin can download its images.")), err
	})
}

// readPreset changes what the form has a field for, and leaves the rest.
func (v *visit) readPreset(p *client.Preset) (err error) {
	p.Architecture = omni.InstallationMediaConfigSpec_Architecture(omni.InstallationMediaConfigSpec_Architecture_value[v.value("arch")])
	p.GrpcTunnel = omni.GrpcTunnelMode(omni.GrpcTunnelMode_value[v.value("tunnel")])
	p.TalosVersion, p.SecureBoot, p.InstallExtensions = v.version("talos"), v.checked("secure-boot", false), media.FullNames(words(v.value("extensions")))
	if p.Cloud = nil; v.value("platform") != "" {
		p.Cloud = &omni.InstallationMediaConfigSpec_Cloud{Platform: v.value("platform")}
	}
	options := p.Sbc.GetOverlayOptions()
	if p.Sbc = nil; v.value("board") != "" {
		p.Sbc = &omni.InstallationMediaConfigSpec_SBC{Overlay: v.value("board"), OverlayOptions: options}
	}
	if v.r.PostForm.Has("token") {
		if p.JoinToken, err = v.tokenID(v.value("token")); err != nil {
			return err
		}
	}
	args := strings.Fields(v.value("args"))
	if v.value("proxy")+v.value("subnets") != "" {
		if args, err = joinargs.WithProxy(args, v.value("proxy"), words(v.value("subnets"))); err != nil {
			return err
		}
	}
	p.KernelArgs = strings.Join(args, " ")
	p.MachineLabels, err = v.labels(p.MachineLabels)
	return err
}

// check looks at the whole command line that the media would have.
func (v *visit) check(p *client.Preset) checks {
	params := resource.ConnectionParams.Spec(v.find(resource.ConnectionParams.Ref(resource.SiderolinkConfigID)))
	_, warnings, err := media.CheckPreset(p, params)
	return checks{err, warnings}
}

func deletePresetPage(v *visit) (screen, error) {
	return v.askToDelete(resource.InstallationMediaConfigs.Ref(v.r.PathValue("id")), "preset", "Media that were made from it keep working.", mediaLink)
}

// images is where the factory serves a preset.
type images struct {
	name, talos, pxe string
	files            []ui.Link
	warnings         []string
}

func imagesPage(v *visit) (screen, error) {
	r, err := v.draft("preset", resource.InstallationMediaConfigs.New("", &client.Preset{}))
	if err != nil {
		return screen{}, err
	}
	preset := resource.InstallationMediaConfigs.Spec(r)
	if preset.TalosVersion == "" {
		if preset.TalosVersion = head(v.releases()); preset.TalosVersion == "" {
			return screen{}, invalid("The image factory does not say which Talos is the latest. Try again when it answers.")
		}
	}
	features := resource.FeaturesConfigs.Spec(v.find(resource.FeaturesConfigs.Ref(resource.FeaturesConfigID)))
	factory, factoryErr := factory.New(features.GetImageFactoryBaseUrl())
	talos, versionErr := version.Parse(preset.TalosVersion)
	profile, err := media.ProfileOf(preset)
	if err = cmp.Or(err, versionErr, factoryErr); err != nil {
		return screen{}, err
	}
	schematic, err := v.API.Management().CreateSchematic(v.ctx, preset, nil)
	found := images{name: r.ID, talos: talos.String(), warnings: v.check(preset).warnings}
	suffixes := []string{"iso", "raw.xz", "qcow2"}
	switch {
	case preset.Sbc != nil:
		suffixes = []string{"raw.xz"}
	case preset.Cloud != nil:
		suffixes = []string{cmp.Or(profile.CloudSuffix(), "raw.xz")}
	default:
		found.pxe = schematic.PXEURL
	}
	for _, suffix := range suffixes {
		found.files = append(found.files, ui.Link{Text: profile.String() + "." + suffix, URL: factory.ImageURL(schematic.ID, talos, profile, suffix)})
	}
	return screen{title: r.ID, body: imagesView(found)}, err
}

func describePreset(p *client.Preset) (kind, network string) {
	kind = joined(cmp.Or(p.Sbc.GetOverlay(), p.Cloud.GetPlatform(), media.Metal), strings.ToLower(p.Architecture.String()), choose(p.SecureBoot, "Secure Boot", ""))
	link := map[omni.GrpcTunnelMode]string{omni.GrpcTunnelMode_ENABLED: "Tunnel", omni.GrpcTunnelMode_DISABLED: "UDP"}[p.GrpcTunnel]
	return kind, joined(cmp.Or(link, "Default"), choose(joinargs.HasProxy(strings.Fields(p.KernelArgs)), "through a proxy", ""))
}
