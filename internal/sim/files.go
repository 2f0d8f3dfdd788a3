package sim

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/roostmetal/roost/internal/sim/nodeconfig"
)

// systemFiles are the files outside /var that a config may overwrite or append to.
var systemFiles = []string{"/etc/hosts", "/etc/resolv.conf", "/etc/nfsmount.conf", "/etc/lvm/lvm.conf", "/etc/cri/containerd.toml", "/etc/ssl/certs/ca-certificates.crt"}

// writeFiles is the boot's task for machine.files. Nothing else reads them. Locked.
func (b *boot) writeFiles() error {
	b.files = map[string]string{}
	for _, file := range b.active.Machine.Files {
		if err := b.checkFile(file); err != nil {
			return err
		}
		b.files[file.Path] = file.Content
	}
	return nil
}

// checkFile is locked.
func (b *boot) checkFile(file nodeconfig.File) error {
	_, written := b.files[file.Path]
	mayCreate := strings.HasPrefix(file.Path, "/var/") || path.Dir(file.Path) == "/etc/kubernetes/manifests" ||
		file.Path == "/etc/cri/conf.d/20-customization.part"
	switch {
	case file.Op == "create" && !mayCreate:
		return fmt.Errorf("files can be created only under /var, and not at %q", file.Path)
	case file.Op != "create" && !written && !slices.Contains(systemFiles, file.Path):
		return fmt.Errorf("there is no file %q to change", file.Path)
	}
	return nil
}

// pauseOnFailure leaves the API up for a while after a failed task, and then fails the boot.
func (b *boot) pauseOnFailure(ctx context.Context, failure error) error {
	if err := sleep(ctx, b.fleet.timer(failurePause)); err != nil {
		return err
	}
	return failure
}
