package terraform

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	tf "github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
)

type classModel struct {
	record
	Name        string     `tfsdk:"name"`
	MatchLabels []string   `tfsdk:"match_labels"`
	Provision   *provision `tfsdk:"auto_provision"`
}

type provision struct {
	ProviderID   string      `tfsdk:"provider_id"`
	ProviderData *string     `tfsdk:"provider_data"`
	KernelArgs   []string    `tfsdk:"kernel_args"`
	MetaValues   []metaValue `tfsdk:"meta_values"`
	GRPCTunnel   *bool       `tfsdk:"grpc_tunnel"`
}

type metaValue struct {
	Key   int64  `tfsdk:"key"`
	Value string `tfsdk:"value"`
}

func grpcTunnel() schema.BoolAttribute {
	return flag("Join over the TLS port, for networks that block UDP. Without it the server chooses.")
}

func tunnelMode(tunnel *bool) omni.GrpcTunnelMode {
	switch {
	case tunnel == nil:
		return omni.GrpcTunnelMode_UNSET
	case *tunnel:
		return omni.GrpcTunnelMode_ENABLED
	}
	return omni.GrpcTunnelMode_DISABLED
}

func tunnelChoice(mode omni.GrpcTunnelMode) *bool {
	if mode == omni.GrpcTunnelMode_UNSET {
		return nil
	}
	return new(mode == omni.GrpcTunnelMode_ENABLED)
}

func newMachineClass() tf.Resource {
	metaKey := count("The META key.")
	metaKey.Optional, metaKey.Required = false, true
	r := newStored[classModel]("machine_class", resource.MachineClasses.Definition, "A kind of machine that sets can be filled from.", attributes{
		"name":         fixed(required("The class's name.")),
		"match_labels": list("Selectors, any one of which a machine must match."),
		"auto_provision": object("Ask an infrastructure provider for machines, in place of match_labels.", attributes{
			"provider_id":   required("The provider."),
			"provider_data": optional("The provider's own settings, as YAML."),
			"kernel_args":   list("Extra kernel arguments."),
			"meta_values":   objects("Initial META values.", attributes{"key": metaKey, "value": required("Its value.")}),
			"grpc_tunnel":   grpcTunnel(),
		}),
	})
	r.check = dryRun
	return r
}

func (m *classModel) build() *resource.Resource {
	spec := &omni.MachineClassSpec{MatchLabels: m.MatchLabels}
	if p := m.Provision; p != nil {
		spec.AutoProvision = &omni.MachineClassSpec_Provision{
			ProviderId: p.ProviderID, ProviderData: value(p.ProviderData), KernelArgs: p.KernelArgs, GrpcTunnel: tunnelMode(p.GRPCTunnel),
			MetaValues: each(p.MetaValues, func(v metaValue) *omni.MetaValue { return &omni.MetaValue{Key: uint32(v.Key), Value: v.Value} }),
		}
	}
	return resource.MachineClasses.New(m.Name, spec)
}

func (m *classModel) load(item *resource.Resource) {
	spec := resource.MachineClasses.Spec(item)
	m.Name, m.MatchLabels, m.Provision = item.ID, spec.MatchLabels, nil
	if p := spec.AutoProvision; p != nil {
		m.Provision = &provision{
			ProviderID: p.ProviderId, ProviderData: unlessZero(p.ProviderData), KernelArgs: p.KernelArgs, GRPCTunnel: tunnelChoice(p.GrpcTunnel),
			MetaValues: each(p.MetaValues, func(v *omni.MetaValue) metaValue { return metaValue{int64(v.Key), v.Value} }),
		}
	}
}

// The words of `roost media preset create`.
var (
	architectures = map[string]omni.InstallationMediaConfigSpec_Architecture{"amd64": omni.InstallationMediaConfigSpec_AMD64, "arm64": omni.InstallationMediaConfigSpec_ARM64}
	bootloaders   = map[string]omni.InstallationMediaConfigSpec_Bootloader{
		"uefi": omni.InstallationMediaConfigSpec_BOOT_SD, "bios": omni.InstallationMediaConfigSpec_BOOT_GRUB, "dual": omni.InstallationMediaConfigSpec_BOOT_DUAL,
	}
)

type presetModel struct {
	record
	Name           string            `tfsdk:"name"`
	Architecture   string            `tfsdk:"architecture"`
	TalosVersion   *string           `tfsdk:"talos_version"`
	Extensions     []string          `tfsdk:"extensions"`
	KernelArgs     []string          `tfsdk:"kernel_args"`
	MachineLabels  map[string]string `tfsdk:"machine_labels"`
	JoinToken      *string           `tfsdk:"join_token"`
	SecureBoot     *bool             `tfsdk:"secure_boot"`
	GRPCTunnel     *bool             `tfsdk:"grpc_tunnel"`
	Bootloader     *string           `tfsdk:"bootloader"`
	Platform       *string           `tfsdk:"platform"`
	Overlay        *string           `tfsdk:"overlay"`
	OverlayOptions *string           `tfsdk:"overlay_options"`
	EmbeddedConfig *string           `tfsdk:"embedded_machine_config"`
	ImageFactory   *string           `tfsdk:"image_factory_url"`
}

func newMediaPreset() tf.Resource {
	r := newStored[presetModel]("media_preset", resource.InstallationMediaConfigs.Definition, "Settings for `roost media download`.", attributes{
		"name":                    fixed(required("The preset's name.")),
		"architecture":            required("amd64 or arm64.", stringvalidator.OneOf("amd64", "arm64")),
		"talos_version":           optional("Without it the server chooses."),
		"extensions":              list("Talos system extensions."),
		"kernel_args":             list("Extra kernel arguments."),
		"machine_labels":          mapping("The labels that its machines start with."),
		"join_token":              sensitive(optional("Without it the default token is used.")),
		"secure_boot":             flag("Build SecureBoot media."),
		"grpc_tunnel":             grpcTunnel(),
		"bootloader":              optional("auto, uefi, bios or dual.", stringvalidator.OneOf("auto", "uefi", "bios", "dual")),
		"platform":                optional("A cloud platform. It excludes overlay."),
		"overlay":                 optional("A single-board computer's overlay."),
		"overlay_options":         optional("The overlay's options, as YAML."),
		"embedded_machine_config": sensitive(optional("Talos config documents to build in.")),
		"image_factory_url":       optional("Another image factory than the server's."),
	})
	r.check = dryRun
	return r
}

func (m *presetModel) build() *resource.Resource {
	spec := &omni.InstallationMediaConfigSpec{
		Architecture: architectures[m.Architecture], TalosVersion: strings.TrimPrefix(value(m.TalosVersion), "v"), InstallExtensions: m.Extensions,
		KernelArgs: strings.Join(m.KernelArgs, " "), MachineLabels: m.MachineLabels, JoinToken: value(m.JoinToken), SecureBoot: value(m.SecureBoot),
		GrpcTunnel: tunnelMode(m.GRPCTunnel), Bootloader: bootloaders[value(m.Bootloader)],
		EmbeddedMachineConfig: value(m.EmbeddedConfig), ImageFactoryUrl: value(m.ImageFactory),
	}
	if m.Platform != nil {
		spec.Cloud = &omni.InstallationMediaConfigSpec_Cloud{Platform: *m.Platform}
	}
	if cmp.Or(m.Overlay, m.OverlayOptions) != nil {
		spec.Sbc = &omni.InstallationMediaConfigSpec_SBC{Overlay: value(m.Overlay), OverlayOptions: value(m.OverlayOptions)}
	}
	return resource.InstallationMediaConfigs.New(m.Name, spec)
}

func (m *presetModel) load(item *resource.Resource) {
	spec := resource.InstallationMediaConfigs.Spec(item)
	*m = presetModel{
		Name: item.ID, Architecture: keyOf(architectures, spec.Architecture), TalosVersion: unlessZero(spec.TalosVersion), Extensions: spec.InstallExtensions,
		KernelArgs: slices.Collect(strings.FieldsSeq(spec.KernelArgs)), MachineLabels: spec.MachineLabels, JoinToken: unlessZero(spec.JoinToken),
		SecureBoot: unlessZero(spec.SecureBoot), GRPCTunnel: tunnelChoice(spec.GrpcTunnel), Bootloader: unlessZero(keyOf(bootloaders, spec.Bootloader)),
		Platform: unlessZero(spec.Cloud.GetPlatform()), Overlay: unlessZero(spec.Sbc.GetOverlay()), OverlayOptions: unlessZero(spec.Sbc.GetOverlayOptions()),
		EmbeddedConfig: unlessZero(spec.EmbeddedMachineConfig), ImageFactory: unlessZero(spec.ImageFactoryUrl),
	}
}
