package server

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/roostmetal/roost/internal/decide/lifecycle"
	"github.com/roostmetal/roost/internal/engine/hosts"
	"github.com/roostmetal/roost/internal/model/joinargs"
	"github.com/roostmetal/roost/internal/server/api/project"
	"github.com/roostmetal/roost/internal/server/api/view"
)

func (s *Server) startMetal(ctx context.Context, home joinargs.Home, resources *view.View) (*hosts.Controller, error) {
	boot := s.config.NetworkBoot
	boot.CacheDir = filepath.Join(s.config.DataDir, "boot-images")
	controller, err := hosts.New(ctx, hosts.Config{
		Store: s.store, Inventory: s.inventory, Engine: s.engine, Factory: s.factory, Home: home, NetworkBoot: boot,
		Timing: cmp.Or(s.config.HostTiming, lifecycle.DefaultTiming), Publish: project.HostStatuses(resources), Logger: s.config.Logger,
	})
	if err == nil {
		s.group.Go(controller.Run)
	}
	return controller, err
}
