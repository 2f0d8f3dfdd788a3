package media

import "github.com/roostmetal/roost/internal/model/version"

// BootFiles are the URLs of what a host boots from. Whoever knows one can read the join token.
type BootFiles struct{ Kernel, Initramfs, Cmdline, ISO string }

// BootFiles returns where the factory serves a schematic for network boot and virtual media.
func (f *Factory) BootFiles(schematic string, talos version.Version, p Profile) BootFiles {
	file := func(name string) string { return f.base.JoinPath("image", schematic, talos.Tag(), name).String() }
	return BootFiles{
		Kernel: file("kernel-" + p.Arch), Initramfs: file("initramfs-" + p.Arch + ".xz"), Cmdline: file("cmdline-" + p.String()),
		ISO: f.ImageURL(schematic, talos, p, "iso"),
	}
}
