package factory

import (
	"github.com/roostmetal/roost/internal/model/version"

	"github.com/roostmetal/roost/internal/model/media"
)

// BootFiles are the URLs of what a host boots from. Whoever knows one can read the join token.
type BootFiles struct{ Kernel, Initramfs, Cmdline, ISO string }

// BootFiles returns where the factory serves a schematic for network boot and virtual media.
func (f *Factory) BootFiles(schematic string, talos version.Version, p media.Profile) BootFiles {
	file := func(name string) string { return f.base.JoinPath("image", schematic, talos.Tag(), name).String() }
	return BootFiles{
		Kernel: file("kernel-" + p.Arch), Initramfs: file("initramfs-" + p.Arch + ".xz"), Cmdline: file("cmdline-" + p.String()),
		ISO: f.ImageURL(schematic, talos, p, "iso"),
	}
}

// ImageURL returns where the factory serves an image, such as the one with the suffix "iso".
func (f *Factory) ImageURL(schematic string, talos version.Version, p media.Profile, suffix string) string {
	return f.base.JoinPath("image", schematic, talos.Tag(), p.String()+"."+suffix).String()
}

// ScriptURL returns where the factory serves an iPXE script, without the server's credentials.
func (f *Factory) ScriptURL(schematic string, talos version.Version, p media.Profile) string {
	return anonymous(*f.pxe).JoinPath("pxe", schematic, talos.Tag(), p.String()).String()
}
