package netboot

import (
	"context"
	"errors"
	"fmt"
)

// Prepare caches the files of a boot ahead of it, and says why the site could not serve that boot.
// The downloads go on after ctx ends.
func (s *Server) Prepare(ctx context.Context, arch string, decision Decision) error {
	p := uefiAMD64
	if arch == uefiARM64.arch {
		p = uefiARM64
	}
	// Which firmware the host has shows only when it boots, so any iPXE for its processor will do.
	hasLoader := s.config.HTTPOnly
	for candidate := range s.loaders {
		hasLoader = hasLoader || candidate.arch == p.arch
	}
	if !hasLoader {
		return errors.New(missingLoader(p))
	}
	if _, err := s.cmdline(ctx, p, decision); err != nil {
		return fmt.Errorf("its image cannot be had: %w", err)
	}
	for _, url := range []string{decision.Kernel, decision.Initramfs} {
		file, err := s.cache.fetch(ctx, url, cacheKey(url))
		if err != nil {
			return fmt.Errorf("its image cannot be had: %w", err)
		}
		file.Close()
	}
	return nil
}
